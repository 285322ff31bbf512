"""Measures a command's wall time, CPU time and memory, including its child processes."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

CRAWL_COMMAND = [str(Path(sys.executable).with_name("crawl"))]


class ResourceUsage(NamedTuple):
    seconds: float
    cpu: float
    megabytes: float
    """The peak of the summed resident memory."""


def measure_command(command, directory, environ=None, timeout=3600):
    inherited_environ = {name: value for name, value in os.environ.items() if name not in ("CRAWLBASE", "DAGSTER_HOME")}
    cpu_before, started, peak_bytes = _get_child_cpu_seconds(), time.perf_counter(), 0
    with tempfile.TemporaryFile() as log:
        process = psutil.Popen(
            command, cwd=directory, env=inherited_environ | (environ or {}), stdout=subprocess.DEVNULL, stderr=log
        )
        sampled_at = 0
        while process.poll() is None:
            if time.perf_counter() - started > timeout:
                process.kill()
            if time.perf_counter() - sampled_at > 0.25:
                sampled_at = time.perf_counter()
                with suppress(psutil.Error):
                    peak_bytes = max(
                        peak_bytes, sum(p.memory_info().rss for p in [process, *process.children(recursive=True)])
                    )
            time.sleep(0.005)
        seconds = time.perf_counter() - started
        if process.returncode:
            log.seek(0)
            sys.exit(f"{' '.join(map(str, command[:4]))} failed:\n{log.read().decode()[-3000:]}")
    return ResourceUsage(seconds, _get_child_cpu_seconds() - cpu_before, peak_bytes / 1e6)


def get_median(costs):
    return sorted(costs)[len(costs) // 2]


def _get_child_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
