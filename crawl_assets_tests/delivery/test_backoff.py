from crawl_assets.delivery.backoff import get_redelivery_time
from crawl_assets.pipeline.run_planning import TriggerReason, get_next_trigger
from crawl_assets_tests.catalog_site import CatalogSite, crawl_catalog
from crawl_assets_tests.web_server import MockResponse

UNAVAILABLE = MockResponse(status=503, headers={"Retry-After": "0"})


def get_backoff_seconds(workspace):
    manifest = workspace.get_store().read_manifest()
    manifest.summary.update(run_at=None, schedule=None)
    trigger = get_next_trigger(manifest, manifest.summary["version"])
    assert trigger.reason is TriggerReason.UNDELIVERED
    return round(trigger.due_at - manifest.summary["undelivered"]["at"])


def test_backoff_doubles_until_a_batch_is_accepted(workspace, serve_site):
    receiver = serve_site({"*": UNAVAILABLE})
    crawl_catalog(workspace, serve_site, 3, CatalogSite.RULES + f"deliver: {{url: '{receiver.url}', batch: 1}}")
    for expected_seconds in (300, 600):
        assert get_backoff_seconds(workspace) == expected_seconds
        workspace.clock_offset += expected_seconds
        workspace.run_site(assets=["changes"])
    assert len(receiver.log) == 15

    workspace.run_site()
    assert (len(receiver.log), get_backoff_seconds(workspace)) == (16, 1200)

    receiver.pages["*"] = [200, UNAVAILABLE]
    workspace.run_site()
    assert (len(receiver.log), get_backoff_seconds(workspace)) == (22, 300)


def test_backoff_has_a_maximum_and_accepts_an_older_manifest():
    assert get_redelivery_time({"reason": "", "at": 0, "failure_count": 5000}) == 6 * 3600
    assert get_redelivery_time({"reason": "", "at": 0}) == 300
