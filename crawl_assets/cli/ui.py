"""`crawl ui`: Dagster's web server and daemon, on the sites of this directory."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress

import httpx
from sqlalchemy.exc import SQLAlchemyError

from crawl_assets.cli.terminal import print_message
from crawl_assets.config.environment import encode_overrides
from crawl_assets.config.project import Project
from crawl_assets.core.errors import CrawlError
from crawl_assets.defs.dagster_home import open_instance, prepare_dagster_home, prepare_workspace_file
from crawl_assets.defs.reloading import DefinitionsReloader
from crawl_assets.tools.demo.site_file import DEMO_FILE, render_demo_site_file, serve_demo_if_selected, write_demo_file

_POLL_INTERVAL_SECONDS = 2
_RELOAD_TIMEOUT_SECONDS = 120


def serve_ui(port: int, log_format: str) -> int:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        raise CrawlError(f"port {port} is in use; is `crawl ui` running already? Choose another with --port") from None
    if not DEMO_FILE.parent.exists():
        write_demo_file(render_demo_site_file())
    project, home = Project.from_environment(), prepare_dagster_home()
    with open_instance(home) as instance:
        instance.add_dynamic_partitions("site", project.list_site_names())
    options = {
        "--workspace": prepare_workspace_file(home),
        "--host": "127.0.0.1",
        "--port": port,
        "--log-level": "error",
        "--code-server-log-level": "error",
        "--log-format": "json" if log_format == "json" else "colored",
    }
    environ = {
        **os.environ,
        "DAGSTER_HOME": str(home),
        "CRAWL_LOG_FORMAT": log_format,
        "PYTHONWARNINGS": "ignore:Function `dev_command`",
    }
    environ |= encode_overrides(environ)
    arguments = (str(argument) for option in options.items() for argument in option)
    command = [sys.executable, "-m", "crawl_assets.cli.dagster_process", "dev", *arguments]
    with ExitStack() as exit_stack:
        instance = exit_stack.enter_context(open_instance(home))
        reloader = DefinitionsReloader(project, instance, lambda: _reload_workspace(port))
        serve_demo_if_selected(project, ["demo"], exit_stack)
        if log_format == "text":
            print_message(
                f"Starting the UI at http://127.0.0.1:{port}. While it runs, the sites in ./seeds are kept fresh."
            )
        with subprocess.Popen(command, env=environ, stdout=sys.stderr) as dagster:
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, lambda *_: dagster.send_signal(signal.SIGINT))
            while True:
                with suppress(subprocess.TimeoutExpired):
                    return dagster.wait(_POLL_INTERVAL_SECONDS)
                with suppress(SQLAlchemyError):  # A busy database delays the reload until the next poll.
                    reloader.reload_if_outdated()


def _reload_workspace(port: int) -> bool:
    try:
        return httpx.post(
            f"http://127.0.0.1:{port}/graphql",
            json={"query": "mutation { reloadWorkspace { __typename } }"},
            timeout=_RELOAD_TIMEOUT_SECONDS,
            trust_env=False,  # A proxy variable must not apply to loopback.
        ).is_success
    except httpx.HTTPError:  # The web server is starting or stopping.
        return False
