import dagster as dg
import pytest
from dagster._core.storage.defs_state.base import DefsStateStorage

from crawl_assets.defs.project_resource import shared_run_context
from crawl_assets.pipeline.run_context import RunContext


@pytest.fixture(autouse=True)
def no_defs_state_storage(monkeypatch):
    """When an earlier test's sensor context is collected, Dagster makes that test's dead storage current again."""
    monkeypatch.setattr(DefsStateStorage, "get", lambda: None)


@pytest.fixture
def instance(workspace, worker_pool):
    """A real instance. While it lasts, the definitions work in the test's folder and on its clock."""
    token = shared_run_context.set(RunContext(workspace.project, worker_pool))
    with dg.instance_for_test({"telemetry": {"enabled": False}, "run_retries": {"enabled": True}}) as made:
        yield made
    shared_run_context.reset(token)
