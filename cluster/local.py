"""A whole cluster on loopback, to try out: Postgres, Redis, S3, two Celery workers, and the UI with its daemon.

    python cluster/local.py

It crawls the sites in ./seeds until Ctrl-C, and keeps nothing. It needs the `cluster` and `dev` extras, and `initdb`,
`postgres` and `redis-server` on the PATH.
"""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from benchmarks.servers import find_free_port
from crawl_assets.storage.crawlbase import Crawlbase
from crawl_assets_tests.s3_server import create_bucket, run_s3_server

WORKER_COMMAND = (
    "celery -A dagster_celery.app worker -Q dagster --max-tasks-per-child 1 --disable-prefetch "
    "--include crawl_assets.defs.instance.celery_preload"
)


class LocalCluster(NamedTuple):
    ui_url: str
    environ: dict[str, str]
    """The environment variables that connect a command to this cluster."""
    crawlbase: Crawlbase
    workers: list[subprocess.Popen]
    start_worker: Callable[[str], subprocess.Popen]
    """Takes the name of the new worker."""
    log_directory: Path


@contextmanager
def run_local_cluster(project, worker_count=2, runs_per_worker=2):
    for program in ("initdb", "postgres", "redis-server"):
        if not shutil.which(program):
            sys.exit(f"{program} is not on the PATH")
    with ExitStack() as exit_stack:
        directory = Path(exit_stack.enter_context(tempfile.TemporaryDirectory(prefix="crawl-cluster-")))
        postgres_port, redis_port, ui_port = (find_free_port() for _ in range(3))
        crawlbase, environ = create_bucket(exit_stack.enter_context(run_s3_server()))
        environ |= {
            "DAGSTER_HOME": str(directory),
            "CRAWL_POSTGRES_URL": f"postgresql+psycopg2://dagster@127.0.0.1:{postgres_port}/postgres",
            "CELERY_BROKER_URL": f"redis://127.0.0.1:{redis_port}/0",
            "CELERY_RESULT_BACKEND": f"redis://127.0.0.1:{redis_port}/1",
            "CRAWL_LOG_BUCKET": environ["CRAWLBASE"].split("/")[2],
        }
        shutil.copy(Path(__file__).with_name("dagster.yaml"), directory)
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}

        def start_service(name, command, port=None, cwd=project, **options):
            log = directory / f"{name}.log"
            return exit_stack.enter_context(
                run_service(command, log, port, cwd=cwd, env=inherited | environ, **options)
            )

        data_directory, owner_options = _create_database(directory)
        start_service(
            "postgres",
            f"postgres -D . -h 127.0.0.1 -p {postgres_port} -k .".split(),
            postgres_port,
            data_directory,
            **owner_options,
        )
        start_service("redis", f"redis-server --bind 127.0.0.1 --port {redis_port}".split(), redis_port, directory)
        python = [sys.executable, "-m"]

        def start_worker(name):
            options = ["--concurrency", str(runs_per_worker), "-n", name]
            return start_service(name, [*python, *WORKER_COMMAND.split(), *options])

        workers = [start_worker(f"worker-{number}") for number in range(1, worker_count + 1)]
        start_service("ui", [*python, "crawl_assets", "ui", "--port", str(ui_port)], ui_port)
        yield LocalCluster(f"http://127.0.0.1:{ui_port}", environ, crawlbase, workers, start_worker, directory)


def _create_database(directory):
    data_directory = directory / "postgres"
    data_directory.mkdir()
    owner_options = {"user": "nobody"} if os.getuid() == 0 else {}  # Postgres refuses to run as root.
    if owner_options:
        directory.chmod(0o711)
        shutil.chown(data_directory, **owner_options)
    command = ["initdb", "-D", ".", "-U", "dagster", "-E", "UTF8", "--auth", "trust", "--no-sync"]
    subprocess.run(command, cwd=data_directory, check=True, stdout=subprocess.DEVNULL, **owner_options)
    return data_directory, owner_options


@contextmanager
def run_service(command, log, port, **options):
    with (
        log.open("w") as output,
        subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True, **options) as process,
    ):
        try:
            while port and not _is_listening(port):
                if process.poll() is not None:
                    sys.exit(f"{log.stem} did not start:\n{log.read_text()}")
                time.sleep(0.1)
            yield process
        finally:
            process.send_signal(signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                process.wait(30)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), run_local_cluster(Path.cwd()) as cluster:
        print(
            f"The UI is at {cluster.ui_url}, and the logs are in {cluster.log_directory}. For `crawl` in another shell:"
        )
        print(*(f"export {name}={value}" for name, value in cluster.environ.items()), sep="\n", flush=True)
        signal.pause()
