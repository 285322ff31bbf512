import tracemalloc
from contextlib import closing

from crawl_assets.pipeline.fetching import list_seeds
from crawl_assets.pipeline.run_context import RunContext
from crawl_assets.pipeline.site_context import RunOptions, SiteContext

SEED_COUNT = 6_000


def test_seeds_asset_allocates_under_one_kilobyte_per_seed(workspace):
    workspace.write_file("site.txt", "".join(f"http://127.0.0.1/{number} n={number}\n" for number in range(SEED_COUNT)))
    with (
        RunContext(workspace.project, workspace.worker_pool) as run_context,
        closing(SiteContext(run_context, "site", [workspace.project.get_current_day()], RunOptions())) as context,
    ):
        list_seeds(context).save("seeds")  # Loads the site and the lazily imported modules.
        tracemalloc.start()
        try:
            list_seeds(context).save("seeds")
            peak_bytes = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak_bytes < 1000 * SEED_COUNT
    rows = workspace.read_partition("seeds")
    assert (len(rows), rows[-1]["metadata"]) == (SEED_COUNT, '{"n":"5999"}')
