"""The Dagster layer. It is thin: the work is done by `crawl_assets.pipeline`."""
