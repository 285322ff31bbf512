import os
from contextlib import ExitStack, closing
from functools import cache

import pytest

from crawl_assets.processing.worker_pool import WorkerPool
from crawl_assets_tests.s3_server import DUMMY_AWS, create_bucket, run_s3_server
from crawl_assets_tests.web_server import MockSite
from crawl_assets_tests.workspace import Workspace

# No test may reach the developer's own data or cloud account.
for name in list(os.environ):
    if name in ("CRAWLBASE", "DAGSTER_HOME") or name.startswith("AWS_") or name.lower().endswith("_proxy"):
        del os.environ[name]
os.environ.update(DUMMY_AWS)


@pytest.fixture(scope="session")
def worker_pool():
    with closing(WorkerPool()) as shared:
        yield shared


@pytest.fixture
def workspace(tmp_path, worker_pool):
    return Workspace(tmp_path, worker_pool)


@pytest.fixture(scope="session")
def s3_endpoint():
    with run_s3_server() as endpoint:
        yield endpoint


@pytest.fixture
def short_s3_retries(monkeypatch):
    """Limit each S3 request of this process to its minimum number of attempts, without backoff."""
    monkeypatch.setattr("crawl_assets.storage.s3_client.RETRY_SECONDS", 0)


@pytest.fixture
def s3_workspace(tmp_path, worker_pool, s3_endpoint):
    """Like `workspace`, with its crawlbase in a new bucket."""
    crawlbase, environ = create_bucket(s3_endpoint)
    workspace = Workspace(tmp_path, worker_pool, crawlbase)
    workspace.environ.update(environ)
    return workspace


@pytest.fixture(params=["workspace", "s3_workspace"], ids=["disk", "s3"])
def any_workspace(request):
    """`workspace` on each storage backend."""
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def get_database_server():
    """Return a function that starts one server of each kind, or skips the test if it is not installed."""
    from crawl_assets_tests.database_servers import find_server_program, run_database_server

    @cache
    def get_server(kind):
        if not find_server_program(kind):
            pytest.skip(f"no {kind} server is installed")
        return exit_stack.enter_context(run_database_server(kind))

    with ExitStack() as exit_stack:
        yield get_server


@pytest.fixture
def serve_site():
    """Return a function that starts a `MockSite`."""
    with ExitStack() as exit_stack:
        yield lambda *arguments, **options: exit_stack.enter_context(closing(MockSite(*arguments, **options)))


def pytest_collection_modifyitems(items):
    # The UI tests wait longest, and would otherwise keep one worker busy after the others have finished.
    items.sort(key=lambda item: item.path.name != "test_ui.py")
