"""An S3 server on loopback, and a TCP relay to it that can simulate an outage."""

import os
import re
import socket
import socketserver
import subprocess
import sys
import threading
import uuid
from contextlib import contextmanager, suppress
from functools import cache
from urllib.parse import urlsplit

from crawl_assets.storage.crawlbase import Crawlbase

# With these, no client looks for an account or a metadata service.
DUMMY_AWS = {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}
# Binds an ephemeral port, and exits at EOF on stdin, so it never outlives its parent.
_MOTO_SCRIPT = """
import logging, os, sys
from moto.server import ThreadedMotoServer
logging.disable(logging.INFO)
server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
server.start()
print(server.get_host_and_port()[1], flush=True)
sys.stdin.read()
os._exit(0)
"""


@contextmanager
def run_s3_server():
    """Yield the endpoint of a moto server, or $CRAWL_TEST_S3, an external server that accepts the dummy keys."""
    if endpoint := os.environ.get("CRAWL_TEST_S3"):
        yield endpoint
        return
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", _MOTO_SCRIPT], env=os.environ | DUMMY_AWS, **pipes) as server:
        yield f"http://127.0.0.1:{int(server.stdout.readline())}"


@cache
def _get_session():
    import boto3

    return boto3.session.Session("testing", "testing", region_name="us-east-1")


def create_s3_client(endpoint):
    from botocore.config import Config

    config = Config(retries={"mode": "standard", "total_max_attempts": 1})
    return _get_session().client("s3", endpoint_url=endpoint, config=config)


def create_bucket(endpoint):
    """Return an empty crawlbase, and the environment variables that select it."""
    client, bucket = create_s3_client(endpoint), f"test-{uuid.uuid4().hex}"
    client.create_bucket(Bucket=bucket)
    location = f"s3://{bucket}/some/prefix"
    return Crawlbase(location, lambda: client), {**DUMMY_AWS, "CRAWLBASE": location, "AWS_ENDPOINT_URL": endpoint}


def count_requests(client):
    """Return a list to which each request of `client` appends its operation name."""
    requests = []
    client.meta.events.register("before-send.s3", lambda event_name, **_: requests.append(event_name.split(".")[-1]))
    return requests


class TcpRelay:
    """Records the forwarded requests. While `is_down` is set, it drops every connection."""

    def __init__(self, endpoint):
        self.is_down, self.requests = False, []
        relay, target = self, urlsplit(endpoint)

        class Handler(socketserver.BaseRequestHandler):
            def handle(self):
                with socket.create_connection((target.hostname, target.port)) as server:
                    back = threading.Thread(target=relay._forward_data, args=(server, self.request), daemon=True)
                    back.start()
                    relay._forward_data(self.request, server)
                    back.join()

        self._server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
        self._server.daemon_threads = True
        self.endpoint = f"http://127.0.0.1:{self._server.server_address[1]}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def _forward_data(self, source, target):
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while (data := source.recv(1 << 16)) and not self.is_down:
                self.requests += re.findall(rb"^([A-Z]+ /\S*) HTTP/1.1\r\n", data)
                target.sendall(data)
        for end in (source, target):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._server.shutdown()
        self._server.server_close()
