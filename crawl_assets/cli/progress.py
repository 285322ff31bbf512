"""Displays the progress of runs: live on a terminal, plain lines in a pipe, or one JSON event a line."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from crawl_assets.cli.terminal import print_event, print_message
from crawl_assets.pipeline.run_context import RunContext
from crawl_assets.pipeline.run_report import RunReport
from crawl_assets.pipeline.run_summary import build_finished_event, format_outcome

_SECONDS_BETWEEN_LINES = 10
_SECONDS_BETWEEN_FRAMES = 0.25


class ProgressDisplay:
    interval: float = _SECONDS_BETWEEN_LINES

    def __init__(self, run_context: RunContext, reports: dict[str, RunReport]) -> None:
        self._run_context = run_context
        self._running = dict(reports)
        self._updated_at = time.monotonic()

    def set_report(self, name: str, report: RunReport) -> None:
        self._running[name] = report

    def update_if_due(self) -> None:
        if time.monotonic() > self._updated_at + self.interval:
            self._updated_at = time.monotonic()
            self.update()

    def _format_lines(self) -> list[str]:
        lines = []
        for name, report in list(self._running.items()):
            stats = report.stats
            step = "fetching" if report.step == "fetched_pages" else report.step
            step = "stopping; Ctrl-C again quits at once" if report.stop_reason else step
            lines.append(
                f"{name}: {stats.page_count:,} fetched, {stats.queued_count:,} "
                f"queued, {stats.failed_count:,} failed ({step})"
            )
        return lines

    def update(self) -> None:
        for line in self._format_lines():
            print_message(line)

    def finish(self, name: str, seconds: float) -> None:
        store = self._run_context.project.crawlbase.get_site_store(name)
        print_message("\n".join(format_outcome(store, self._running.pop(name), seconds)))


class _LiveDisplay(ProgressDisplay):
    interval = _SECONDS_BETWEEN_FRAMES

    def __init__(self, run_context: RunContext, reports: dict[str, RunReport], exit_stack: ExitStack) -> None:
        from rich.console import Console
        from rich.live import Live

        super().__init__(run_context, reports)
        console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._live = exit_stack.enter_context(
            Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False)
        )

    def update(self) -> None:
        self._live.update("\n".join(self._format_lines()), refresh=True)


class _JsonDisplay(ProgressDisplay):
    def __init__(self, run_context: RunContext, reports: dict[str, RunReport]) -> None:
        super().__init__(run_context, reports)
        for name in reports:
            print_event("started", name)

    def update(self) -> None:
        for name, report in list(self._running.items()):
            print_event(
                "progress", name, step=report.step, fetched=report.stats.page_count, queued=report.stats.queued_count
            )

    def finish(self, name: str, seconds: float) -> None:
        report = self._running.pop(name)
        for problem in report.summary.get("problems", ()):
            print_event("urls", name, "warning" if problem["kind"] in ("failed", "waiting") else "info", **problem)
        for issue in report.health_issues:
            print_event(
                "health", name, "error" if issue.is_blocking else "warning", **(issue.to_dict() | {"urls": issue.urls})
            )
        for note in report.notes:
            print_event("note", name, "warning", message=note)
        print_event(**build_finished_event(name, report), seconds=round(seconds, 3))


@contextmanager
def open_display(run_context: RunContext, reports: dict[str, RunReport], log_format: str) -> Iterator[ProgressDisplay]:
    with ExitStack() as exit_stack:
        if log_format == "json":
            display: ProgressDisplay = _JsonDisplay(run_context, reports)
        else:
            display = (
                _LiveDisplay(run_context, reports, exit_stack)
                if sys.stderr.isatty()
                else ProgressDisplay(run_context, reports)
            )
        yield display
