"""Loads a hook file in a separate process, under limits of time and memory, to validate and describe it."""

import io
import os
import pickle
import resource
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from types import CodeType

from crawl_assets.config.hook_source import HookSource, ModuleSource
from crawl_assets.config.hooks import IMPORT_TIMEOUT_SECONDS, HookModule
from crawl_assets.config.local_imports import compile_source, is_local_path, read_module_source
from crawl_assets.config.module_files import find_module_files
from crawl_assets.core import resource_limits
from crawl_assets.core.errors import SiteFileError

_MAX_IDENTIFIER_LENGTH = 200
_STARTUP_TIMEOUT_SECONDS = 30

_inspected_hooks: dict[tuple[str, ...], tuple[HookSource, HookSource]] = {}
"""The last input and result of each combination of hook files."""


def inspect_hooks(hooks: HookSource, memory_limit_bytes: int, *, in_process: bool = False) -> HookSource:
    """Return `hooks` completed. Raises SiteFileError if a file is invalid, or its import crashes or exceeds a limit.

    With `in_process` a crash or timeout ends this process, which must be a worker.
    """
    hooks = hooks._replace(modules=_read_modules(_list_module_paths(hooks)))
    cache_key = (hooks.seeds_directory, hooks.path, *hooks.base_paths)
    previous_input, result = _inspected_hooks.get(cache_key, (None, hooks))
    if previous_input != hooks or result.modules != _read_modules([Path(module.path) for module in result.modules]):
        result = (_inspect_in_process if in_process else _inspect_in_subprocess)(hooks, memory_limit_bytes)
        _inspected_hooks[cache_key] = hooks, result
    return result


def _list_module_paths(hooks: HookSource, import_directories: Sequence[Path] = ()) -> list[Path]:
    base_paths = list(map(Path, hooks.base_paths))
    hook_paths = [*base_paths, Path(hooks.path).absolute()]
    return [*base_paths, *find_module_files(hook_paths, Path(hooks.seeds_directory), import_directories)]


def _read_modules(paths: list[Path]) -> tuple[ModuleSource, ...]:
    modules = []
    for path in paths:
        with suppress(OSError):  # The import reports an unreadable file.
            modules.append(ModuleSource(str(path), read_module_source(path)))
    return tuple(modules)


def _inspect_in_process(hooks: HookSource, memory_limit_bytes: int) -> HookSource:
    previous_limits = resource.getrlimit(resource.RLIMIT_DATA)
    resource_limits.limit_memory(memory_limit_bytes)
    signal.alarm(IMPORT_TIMEOUT_SECONDS)
    try:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            return _describe_hooks(hooks)
    except MemoryError:
        raise SiteFileError(f"{hooks.path}: the import exceeded the memory limit") from None
    finally:
        signal.alarm(0)
        resource.setrlimit(resource.RLIMIT_DATA, previous_limits)


def _inspect_in_subprocess(hooks: HookSource, memory_limit_bytes: int) -> HookSource:
    # Files instead of pipes: they need no reader thread, and a process that the hook starts cannot hold them open.
    with tempfile.TemporaryFile() as result_file, tempfile.TemporaryFile() as stack_dump:
        descriptors = result_file.fileno(), stack_dump.fileno()
        try:
            exit_code = subprocess.run(
                [sys.executable, "-P", "-m", __name__],
                input=pickle.dumps((hooks, IMPORT_TIMEOUT_SECONDS, memory_limit_bytes, *descriptors)),
                env={"OPENBLAS_NUM_THREADS": "1", **os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
                pass_fds=descriptors,
                # The worker imports the file again, and redacts what it prints.
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                timeout=IMPORT_TIMEOUT_SECONDS + _STARTUP_TIMEOUT_SECONDS,
            ).returncode
        except subprocess.TimeoutExpired:
            exit_code = -signal.SIGALRM
        result_file.seek(0)
        if exit_code or not (content := result_file.read()):
            cause = resource_limits.describe_exit(exit_code, stack_dump, hooks.paths)
            limits = f"{IMPORT_TIMEOUT_SECONDS:g} s and {memory_limit_bytes / 10**9:g} GB"
            raise SiteFileError(f"{hooks.path}: the import {cause}; its limits are {limits}")
    result: HookSource | SiteFileError = pickle.loads(content)
    if isinstance(result, SiteFileError):
        raise result
    return result


def _describe_hooks(hooks: HookSource) -> HookSource:
    module = HookModule(hooks)
    directories = [path for entry in module.importer.added_directories if is_local_path(path := Path(entry).absolute())]
    for path in filter(is_local_path, _list_module_paths(hooks, directories)):
        module.importer.read_source(path)
    modules = tuple(ModuleSource(*item) for item in sorted(module.importer.sources.items()))
    constants: list[object] = []
    for file_name, source in [(hooks.path, hooks.source), *modules]:
        with suppress(SyntaxError):  # A module that was not imported yet fails the pages that need it.
            constants += _iter_constants(compile_source(source, file_name))
    identifiers = {text for text in constants if isinstance(text, str) and len(text) <= _MAX_IDENTIFIER_LENGTH}
    attribute_names = {name for code in constants if isinstance(code, CodeType) for name in code.co_names}
    return hooks._replace(
        modules=modules,
        hook_names=module.hook_names,
        identifiers=frozenset(identifiers),
        reads_carried="carried" in attribute_names | identifiers,
    )


def _iter_constants(value: object) -> Iterator[object]:
    yield value
    children = value.co_consts if isinstance(value, CodeType) else value
    for child in children if isinstance(children, tuple | frozenset) else ():
        yield from _iter_constants(child)


def _serve_inspection() -> None:
    hooks, timeout_seconds, memory_limit_bytes, result_descriptor, dump_descriptor = pickle.load(sys.stdin.buffer)
    resource_limits.enable_stack_dump(dump_descriptor)
    resource_limits.limit_memory(memory_limit_bytes)
    signal.setitimer(signal.ITIMER_REAL, timeout_seconds)
    result: HookSource | SiteFileError
    try:
        result = _describe_hooks(hooks)
    except SiteFileError as error:
        result = error
    except MemoryError as error:
        resource_limits.exit_out_of_memory(error, dump_descriptor)
    with os.fdopen(result_descriptor, "wb") as result_file:
        pickle.dump(result, result_file)
    os._exit(0)  # Does not wait for threads that the hook file started.


if __name__ == "__main__":
    _serve_inspection()
