"""Real database and search servers on loopback, each in a temporary directory."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

import httpx
import sqlalchemy as sa

PASSWORD = "s3cr3t/p@ss:w#rd"
_SERVER_PROGRAMS = {"postgresql": "postgres", "mysql": "mysqld", "opensearch": "opensearch"}
_DRIVERS = {"postgresql": "postgresql+psycopg", "mysql": "mysql+pymysql"}


def find_server_program(kind):
    """Debian does not put PostgreSQL's server on the PATH."""
    directories = [os.environ["PATH"], "/usr/sbin", *map(str, Path("/usr/lib/postgresql").glob("*/bin"))]
    return shutil.which(_SERVER_PROGRAMS[kind], path=os.pathsep.join(directories))


class DatabaseServer:
    def __init__(self, kind, directory, *, is_durable):
        self.kind, self._directory, self._program = kind, directory, Path(find_server_program(kind))
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]
        # None of the servers runs as root.
        self._options = {"cwd": directory, "user": "nobody" if os.geteuid() == 0 else None}
        if self._options["user"]:
            shutil.chown(directory, "nobody")
        self._command = getattr(self, f"_initialize_{kind}")(is_durable)
        self.start()

    def start(self):
        with (self._directory / "server.log").open("a") as log:
            self._process = subprocess.Popen(self._command, stdout=log, stderr=log, **self._options)
        while self._process.poll() is None:
            with suppress(sa.exc.OperationalError, httpx.HTTPError):
                if self.kind == "opensearch":
                    httpx.get(f"http://127.0.0.1:{self.port}/_cluster/health").raise_for_status()
                else:
                    execute_sql(self._build_url("postgres" * (self.kind == "postgresql")), "SELECT 1")
                return
            time.sleep(0.05)
        raise RuntimeError((self._directory / "server.log").read_text())

    def stop(self):
        """Stop at once, as in a crash. PostgreSQL needs SIGQUIT to end its child processes."""
        self._process.send_signal(3 if self.kind == "postgresql" else 9)
        self._process.wait()

    def create_database(self):
        """Return the URL of a new database, with the placeholder `${PASSWORD}`."""
        name = f"test_{uuid.uuid4().hex}"
        execute_sql(self._build_url("postgres" * (self.kind == "postgresql")), f"CREATE DATABASE {name}")
        return self._build_url(name)

    def _build_url(self, database):
        login = "crawl:${PASSWORD}" if self.kind == "postgresql" else "root"
        return f"{self.kind}://{login}@127.0.0.1:{self.port}/{database}"

    def _run_program(self, *command):
        return subprocess.run(command, check=True, capture_output=True, text=True, **self._options).stdout

    def _initialize_postgresql(self, is_durable):
        (self._directory / "password").write_text(PASSWORD)
        options = "-D data -U crawl -A md5 --pwfile password -E UTF8 --no-locale --no-sync"
        self._run_program(self._program.with_name("initdb"), *options.split())
        return [self._program, "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""] + ["-F"] * (
            not is_durable
        )

    def _initialize_mysql(self, is_durable):
        command = [self._program, "--no-defaults", f"--datadir={self._directory}/data"]
        if "MariaDB" in self._run_program(self._program, "--version"):
            self._run_program("mkdir", "data")
            command.append("--skip-grant-tables")
        else:
            self._run_program(*command, "--initialize-insecure")
            command.append("--mysqlx=OFF")
        return [*command, "--bind-address=127.0.0.1", f"--port={self.port}", f"--socket={self._directory}/socket"]

    def _initialize_opensearch(self, is_durable):
        self._run_program("mkdir", "config")
        home, config = self._program.resolve().parents[1], self._directory / "config"
        for name in ("log4j2.properties", "opensearch.yml"):
            shutil.copyfile(home / "config" / name, config / name)
        # The default options write logs to the installation directory.
        agents = [line for line in (home / "config/jvm.options").read_text().split() if "-javaagent:" in line]
        (config / "jvm.options").write_text("\n".join(["-Xmx512m", "-XX:TieredStopAtLevel=1", *agents]))
        self._options["env"] = os.environ | {"OPENSEARCH_PATH_CONF": str(config)}
        settings = {
            "discovery.type": "single-node",
            "network.host": "127.0.0.1",
            "http.port": self.port,
            "path.data": self._directory / "data",
            "path.logs": self._directory / "logs",
            "cluster.routing.allocation.disk.threshold_enabled": "false",
        }
        return [self._program, *(f"-E{name}={value}" for name, value in settings.items())]


@contextmanager
def run_database_server(kind, *, is_durable=False):
    with tempfile.TemporaryDirectory() as directory:
        server = DatabaseServer(kind, Path(directory), is_durable=is_durable)
        try:
            yield server
        finally:
            server.stop()


def execute_sql(url, statement):
    """Run `statement` on the destination `url`, and return its rows as dicts. Double quotes delimit identifiers."""
    kind, _, path = url.partition(":///")
    if kind == "duckdb":
        import duckdb

        with duckdb.connect(path) as connection:
            relation = connection.execute("SET TimeZone = 'UTC'").sql(statement)
            return [] if relation is None else relation.to_arrow_table().to_pylist()
    parsed_url = sa.make_url(url)
    parsed_url = parsed_url.set(_DRIVERS.get(parsed_url.drivername), password=parsed_url.password and PASSWORD)
    if url.startswith("mysql"):
        statement = statement.replace('"', "`")
    with sa.create_engine(parsed_url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool).connect() as connection:
        result = connection.execute(sa.text(statement))
        return [dict(row) for row in result.mappings()] if result.returns_rows else []


def substitute_password(url):
    return url.replace("${PASSWORD}", quote(PASSWORD, safe=""))
