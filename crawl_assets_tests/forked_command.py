"""Runs the `crawl` entry point in a process forked from a warm server, which saves two seconds of imports a command."""

import multiprocessing
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

_TIMEOUT_SECONDS = 150
PRELOADED_MODULES = [
    "crawl_assets.cli.app",
    "crawl_assets.cli.job_execution",
    "crawl_assets.cli.materialize",
    "crawl_assets.cli.progress",
    "crawl_assets.defs.instance.run_launcher",
    "crawl_assets.defs.instance.sqlite_storage",
    "duckdb",
    "pandas",
    __name__,
]


def run_forked_command(arguments, directory, environ, input=""):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED_MODULES)
    with ExitStack() as exit_stack:
        # Sockets, because multiprocessing can pass them to a child.
        parent_ends, child_ends = zip(*(socket.socketpair() for _ in range(3)), strict=True)
        for stream in parent_ends + child_ends:
            exit_stack.enter_context(stream)
        process = context.Process(target=_execute_main, args=(arguments, directory, environ, child_ends))
        process.start()
        for stream in child_ends:
            stream.close()
        outputs = exit_stack.enter_context(ThreadPoolExecutor(2)).map(_read_text, parent_ends[1:])
        parent_ends[0].sendall(input.encode())
        parent_ends[0].close()
        process.join(_TIMEOUT_SECONDS)
        process.kill()
        process.join()
        return subprocess.CompletedProcess(arguments, process.exitcode, *outputs)


def _read_text(stream):
    stream.settimeout(2 * _TIMEOUT_SECONDS)
    with stream.makefile(encoding="utf-8") as file:
        return file.read()


def _execute_main(arguments, directory, environ, streams):
    from crawl_assets.cli.app import main

    for descriptor, stream in enumerate(streams):
        os.dup2(stream.fileno(), descriptor)
        stream.close()
    sys.stdin = open(0, closefd=False)  # noqa: SIM115 (multiprocessing has replaced it with /dev/null)
    sys.argv = ["crawl", *arguments]
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(environ)
    time.tzset()
    main()
