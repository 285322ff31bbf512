"""A run launcher that hands crawl runs to a warm server process, and a run queue that is sized by the machine."""

import multiprocessing
import subprocess
import threading
from collections.abc import Mapping
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple, Self

import dagster as dg
from dagster._core.launcher import LaunchRunContext
from dagster._core.storage.tags import GRPC_INFO_TAG
from dagster._serdes import ConfigurableClassData, serialize_value

from crawl_assets.core.machine_limits import get_max_concurrent_runs
from crawl_assets.defs.crawl_runs import has_only_crawl_steps


class MachineSizedRunCoordinator(dg.QueuedRunCoordinator):
    """Unless `max_concurrent_runs` is set, it follows the CPUs and memory of the machine or container."""

    @classmethod
    def from_config_value(cls, inst_data: ConfigurableClassData, config_value: Mapping[str, Any]) -> Self:
        return super().from_config_value(inst_data, {"max_concurrent_runs": get_max_concurrent_runs(), **config_value})


class _Server(NamedTuple):
    code_version: str
    connection: Connection
    process: subprocess.Popen[bytes]


class ForkingRunLauncher(dg.DefaultRunLauncher):
    """Runs that include other assets, or whose code is on another machine, are launched as by default."""

    def __init__(self, inst_data: ConfigurableClassData | None = None) -> None:
        super().__init__(inst_data)
        self._servers: dict[str, _Server] = {}
        self._lock = threading.Lock()

    def launch_run(self, context: LaunchRunContext) -> None:
        """Return once the run has a process. Meanwhile the runs behind it stay in the queue."""
        run, job_origin = context.dagster_run, context.dagster_run.job_code_origin
        if not (job_origin and run.remote_job_origin and context.workspace and self._can_fork(run)):
            super().launch_run(context)
            return
        location_name = run.remote_job_origin.location_name
        location = context.workspace.get_location_entry(location_name)
        code_version = location.version_key if location else ""
        with self._lock:
            server = self._servers.get(location_name)
            if not server or server.code_version != code_version or server.process.poll() is not None:
                if server:
                    server.connection.close()  # It exits when its runs have finished.
                server = self._servers[location_name] = _start_server(job_origin.executable_path, code_version)
                server.connection.send(serialize_value([self._instance.get_ref(), job_origin]))
            try:
                server.connection.send(run.run_id)
                server.connection.recv()
            except EOFError, OSError:
                # The default launcher reports why the definitions cannot be loaded.
                super().launch_run(context)

    def terminate(self, run_id: str) -> bool:
        run = self._instance.get_run_by_id(run_id)
        if not run or run.is_finished or GRPC_INFO_TAG in run.tags:
            return bool(super().terminate(run_id))  # type: ignore[no-untyped-call]
        self._instance.report_run_canceling(run)  # The run's process watches its status.
        return True

    def dispose(self) -> None:
        while self._servers:
            self._servers.popitem()[1].connection.close()

    def _can_fork(self, run: dg.DagsterRun) -> bool:
        if not (run.job_code_origin and run.execution_plan_snapshot_id):
            return False
        origin = run.job_code_origin.repository_origin
        steps = self._instance.get_execution_plan_snapshot(run.execution_plan_snapshot_id).step_keys_to_execute
        is_local = not origin.container_image and Path(origin.executable_path).exists()
        return is_local and has_only_crawl_steps(steps)


def _start_server(executable: str, code_version: str) -> _Server:
    connection, server_connection = multiprocessing.Pipe()
    with server_connection:
        descriptor = server_connection.fileno()
        command = [executable, "-P", "-m", "crawl_assets.defs.instance.run_server", str(descriptor)]
        return _Server(code_version, connection, subprocess.Popen(command, pass_fds=[descriptor]))
