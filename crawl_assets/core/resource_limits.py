"""Time and memory limits for a process that executes a site's hooks and patterns, and the stack at which it died."""

import faulthandler
import os
import re
import resource
import signal
import traceback
from collections.abc import Container, Iterable
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import IO, NoReturn

DEFAULT_MEMORY_LIMIT_BYTES = 2 * 10**9
PATTERN_FRAME_NAME = "<pattern>"
"""The function name of a stack frame whose file and line are those of a pattern in a site file."""

_OUT_OF_MEMORY_EXIT_CODE = 86
_DUMPED_FRAME = re.compile(r'File "(.*)", line (\d+) in (.*)')

type Frame = tuple[str, int, str]
"""File, line and function name."""


def limit_memory(extra_bytes: int) -> None:
    """Make allocations raise MemoryError at `extra_bytes` above the current usage. Has no effect without Linux."""
    with suppress(OSError):
        data_bytes = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
        hard_limit, limit = resource.getrlimit(resource.RLIMIT_DATA)[1], data_bytes + extra_bytes
        if hard_limit != resource.RLIM_INFINITY:
            limit = min(limit, hard_limit)
        resource.setrlimit(resource.RLIMIT_DATA, (limit, hard_limit))


def enable_stack_dump(descriptor: int) -> None:
    """Write the stack to `descriptor` on a crash or SIGALRM. Unlike a Python handler, this interrupts native code."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    faulthandler.enable(descriptor, all_threads=False)
    faulthandler.register(signal.SIGALRM, descriptor, all_threads=False, chain=True)


def exit_out_of_memory(error: MemoryError, descriptor: int) -> NoReturn:
    """Dump the stack of `error` in faulthandler's format and exit, since module globals may still hold the memory."""
    try:
        hard_limit = resource.getrlimit(resource.RLIMIT_DATA)[1]
        resource.setrlimit(resource.RLIMIT_DATA, (hard_limit, hard_limit))
        for file, line, name in list_error_frames(error):
            os.write(descriptor, f'File "{file}", line {line} in {name}\n'.encode("ascii", "backslashreplace"))
    finally:
        os._exit(_OUT_OF_MEMORY_EXIT_CODE)


def describe_exit(exit_code: int | None, stack_dump: IO[bytes], hook_paths: Container[str]) -> str:
    """Return why and where a process died, such as `timed out at seeds/shop.py:7`."""
    stack_dump.seek(0)
    text = stack_dump.read().decode("unicode_escape", "replace")
    frames = [(file, int(line), name) for file, line, name in _DUMPED_FRAME.findall(text)]
    causes: dict[int | None, str] = {
        -signal.SIGALRM: "timed out",
        _OUT_OF_MEMORY_EXIT_CODE: "exceeded the memory limit",
    }
    return causes.get(exit_code, f"crashed (exit code {exit_code})") + format_user_location(frames, hook_paths)


def format_user_location(frames: Iterable[Frame], hook_paths: Container[str]) -> str:
    """Return ` at FILE:LINE` for the first of `frames` that is in a hook or a pattern, or else ""."""
    for file, line, name in frames:
        if name == PATTERN_FRAME_NAME:
            return f" in the pattern at {file}:{line}"
        if file in hook_paths:
            return f" at {file}:{line}"
    return ""


def list_error_frames(error: BaseException) -> list[Frame]:
    """Return the traceback of `error`, innermost frame first."""
    return list_frames(traceback.walk_tb(error.__traceback__))[::-1]


def list_frames(stack: Iterable[tuple[FrameType, int]]) -> list[Frame]:
    return [(frame.f_code.co_filename, line, frame.f_code.co_name) for frame, line in stack]
