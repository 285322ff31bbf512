"""The parent's handle on one parser process."""

import os
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NoReturn

import psutil

from crawl_assets.core.resource_limits import describe_exit
from crawl_assets.processing.hook_output import sanitize_output
from crawl_assets.processing.socket_channel import SocketChannel
from crawl_assets.processing.worker_main import serve_calls

if TYPE_CHECKING:
    from crawl_assets.config.secrets.site_secrets import SiteSecrets
    from crawl_assets.config.site import Site

_STANDARD_ERROR = 2
_MAX_LINE_BYTES = 16 << 20
# A subprocess that a hook started can keep the output pipe open after the worker has ended.
_OUTPUT_TIMEOUT_SECONDS = 1.0


class WorkerDied(Exception):
    """The worker process crashed, timed out or exceeded its memory limit."""


class WorkerProcess:
    def __init__(self) -> None:
        self._process: psutil.Process | None = None

    def start(self, *, by_fork: bool = False) -> None:
        """`by_fork` saves the imports and shares their memory. It is safe only while this process has one thread."""
        parent_socket, child_socket = socket.socketpair()
        output_reader, output_writer = os.pipe()
        self._channel = SocketChannel(parent_socket)
        self._stack_dump = tempfile.TemporaryFile()  # noqa: SIM115 (`stop` closes it)
        self._sites: dict[str, Site] = {}
        self._site_secrets: dict[str, SiteSecrets] = {}
        with child_socket, os.fdopen(output_writer, "wb") as output:
            if not by_fork:
                self._process = psutil.Popen(
                    [
                        sys.executable,
                        "-P",
                        "-u",
                        "-m",
                        "crawl_assets.processing.worker_main",
                        str(child_socket.fileno()),
                        str(self._stack_dump.fileno()),
                    ],
                    pass_fds=[child_socket.fileno(), self._stack_dump.fileno()],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,  # The parent process handles SIGINT.
                )
            elif process_id := os.fork():
                self._process = psutil.Process(process_id)
            else:
                parent_socket.close()
                _serve_in_fork(child_socket, output_writer, self._stack_dump.fileno())
        self._output_thread = threading.Thread(
            target=_forward_output, args=(output_reader, self._site_secrets), name="worker-output", daemon=True
        )
        self._output_thread.start()

    def get_cpu_seconds(self) -> float:
        with suppress(psutil.Error):
            if process := self._process:
                return sum(process.cpu_times()[:2])
        return 0

    def call_method(self, site: Site, method: str, *arguments: Any) -> Any:
        """Call `method` of the site's `BodyParser`."""
        self.send_call(site, method, *arguments)
        return self.receive_result(site)

    def has_site(self, site: Site) -> bool:
        return self._process is not None and self._sites.get(site.name) is site

    def fileno(self) -> int:
        return self._channel.fileno()

    def send_call(self, site: Site, method: str, *arguments: Any) -> None:
        if self._process is None:
            self.start()
        site_to_send = None if self.has_site(site) else site.strip_seeds()
        self._site_secrets[site.name] = site.secrets
        with suppress(OSError):  # The process has exited, which `receive_result` reports.
            self._channel.send((site.name, site_to_send, method, arguments))

    def receive_result(self, site: Site) -> Any:
        try:
            result, formatted_traceback = self._channel.receive()
        except EOFError, OSError:
            with os.fdopen(os.dup(self._stack_dump.fileno()), "rb") as stack_dump:
                cause = describe_exit(self.stop(), stack_dump, site.hooks.paths if site.hooks else ())
            raise WorkerDied(cause) from None
        if formatted_traceback:
            raise RuntimeError(site.secrets.redact_text(f"a worker process failed:\n{formatted_traceback}"))
        self._sites[site.name] = site
        return result

    def stop(self) -> int | None:
        process, self._process = self._process, None
        if process is None:
            return None
        self._channel.close()
        self._stack_dump.close()
        with suppress(psutil.NoSuchProcess):
            process.kill()
        exit_code = int(process.wait() or 0)
        self._output_thread.join(_OUTPUT_TIMEOUT_SECONDS)
        return exit_code


def _serve_in_fork(connection: socket.socket, output_descriptor: int, dump_descriptor: int) -> NoReturn:
    try:
        os.setsid()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(output_descriptor, 1)
        os.dup2(output_descriptor, _STANDARD_ERROR)
        sys.stdout = sys.stderr
        serve_calls(SocketChannel(connection), dump_descriptor)
    finally:
        os._exit(1)


def _forward_output(descriptor: int, site_secrets: dict[str, SiteSecrets]) -> None:
    """Copy a worker's output to standard error by lines, so that no credential is split between two reads."""
    with os.fdopen(descriptor, "rb") as pipe:
        while line := pipe.readline(_MAX_LINE_BYTES):
            text = sanitize_output(line, list(site_secrets.values()))
            # The pipe is drained even if standard error is closed, or the worker would block.
            with suppress(OSError), open(_STANDARD_ERROR, "wb", closefd=False) as standard_error:
                standard_error.write(text.encode())
