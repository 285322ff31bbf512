"""Servers on loopback addresses: nginx for real documentation sites, and `synthetic.py` for generated ones."""

import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import trustme

SITES = {
    "postgresql": ("postgresql-doc-15", "/usr/share/doc/postgresql-doc-15/html"),
    "python": ("python3.11-doc", "/usr/share/doc/python3.11/html"),
    "sqlite": ("sqlite3-doc", "/usr/share/doc/sqlite3"),
    "django": ("python-django-doc", "/usr/share/doc/python-django-doc/html"),
}


def get_site_root(name):
    package, root = SITES[name]
    if not Path(root, "index.html").exists():
        sys.exit(f"{root} is missing: apt-get install {package}")
    return Path(root)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for_port(process, port):
    while process.poll() is None:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.05)
    sys.exit(f"{process.args[0]} did not start")


@contextmanager
def run_server(command, port):
    with subprocess.Popen(command) as server:
        try:
            wait_for_port(server, port)
            yield
        finally:
            server.terminate()


@contextmanager
def serve_synthetic_sites(host_count=1, ca_path=None):
    """Yield the origins. With `ca_path`, serve TLS and write the certificate authority to that file."""
    port = find_free_port()
    addresses = [f"127.0.0.{number}" for number in range(1, host_count + 1)]
    command = [sys.executable, Path(__file__).with_name("synthetic.py"), str(port), str(host_count)]
    if ca_path:
        authority, certificate_path = trustme.CA(), ca_path.with_name("server.pem")
        authority.cert_pem.write_to_path(ca_path)
        authority.issue_cert(*addresses).private_key_and_cert_chain_pem.write_to_path(certificate_path)
        command.append(certificate_path)
    with run_server(command, port):
        yield [f"{'https' if ca_path else 'http'}://{address}:{port}" for address in addresses]


@contextmanager
def run_nginx(roots, directory):
    """Serve each of `roots` on its own address, and yield the start URLs."""
    program = (
        shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin") or sys.exit("apt-get install nginx-light")
    )
    port = find_free_port()
    addresses = [f"127.0.0.{number}:{port}" for number in range(1, len(roots) + 1)]
    servers = "".join(
        f"server {{ listen {address}; root {root}; }}\n" for address, root in zip(addresses, roots, strict=True)
    )
    temporary = "".join(
        f"{kind}_temp_path {directory};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    config = directory / "nginx.conf"
    config.write_text(
        f"daemon off; master_process off; pid {directory}/nginx.pid; error_log {directory}/nginx.log;\n"
        "events { worker_connections 4096; }\n"
        "http { include /etc/nginx/mime.types; default_type application/octet-stream; access_log off; gzip on;\n"
        f"{temporary}\n{servers} }}\n"
    )
    with run_server([program, "-e", str(directory / "nginx.log"), "-c", str(config)], port):
        yield [f"http://{address}/index.html" for address in addresses]
