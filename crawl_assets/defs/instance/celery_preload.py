"""Prepares a Celery worker that names this module in `--include`, before it forks a process for each run.

The runs then share its imports, and have the allocator settings of `crawl run`, without which they need more memory.
"""

from importlib import import_module

from crawl_assets.core.process_tuning import suspend_gc, tune_process

with suspend_gc():
    tune_process()
    for module in ("crawl_assets.defs.builder", "duckdb"):
        import_module(module)
