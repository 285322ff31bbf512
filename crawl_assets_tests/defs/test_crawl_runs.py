import dagster as dg
import pytest

from crawl_assets.defs.assets import build_assets
from crawl_assets.defs.crawl_runs import STEP_BY_ASSET, has_only_crawl_steps, list_executed_assets
from crawl_assets.defs.project_resource import ProjectResource


@pytest.mark.parametrize("key_prefix", [(), ("web",)])
def test_step_names_match_the_asset_definitions(key_prefix):
    assets = build_assets(ProjectResource(key_prefix=key_prefix), dg.StaticPartitionsDefinition(["a"]))
    assert {key.path[-1]: asset.op.name for asset in assets for key in asset.keys} == STEP_BY_ASSET


def test_retry_executes_only_the_assets_of_its_steps():
    run = dg.DagsterRun("crawl", step_keys_to_execute=["parsed_pages", "changes", "cheap_products"])
    assert set(list_executed_assets(run)) == {"parsed_docs", "outlinks", "extractions", "changes"}
    assert list_executed_assets(dg.DagsterRun("crawl")) == list(STEP_BY_ASSET)


def test_step_of_a_user_asset_is_not_a_crawl_step():
    assert has_only_crawl_steps(["seeds", "parsed_pages"])
    assert not has_only_crawl_steps(["seeds", "cheap_products"])
