"""The commands that materialize assets: run, backfill and accept."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from datetime import date, timedelta
from typing import TYPE_CHECKING

from crawl_assets.cli.run_supervision import execute_runs
from crawl_assets.cli.terminal import print_message, print_output
from crawl_assets.config.site_files import SEEDS_DIRECTORY, list_site_files, slugify
from crawl_assets.config.site_suggestions import format_no_sites_error, format_unknown_site_error
from crawl_assets.core.errors import CrawlError
from crawl_assets.core.formatters import format_count
from crawl_assets.core.process_tuning import suspend_gc, tune_process
from crawl_assets.processing.worker_pool import WorkerPool

if TYPE_CHECKING:
    from crawl_assets.cli.job_execution import JobExecutor
    from crawl_assets.pipeline.run_context import RunContext
    from crawl_assets.pipeline.shard_planning import PlannedRun


@contextmanager
def open_run_context(*, warm: bool = True) -> Iterator[RunContext]:
    worker_pool = WorkerPool(initial_size=2)
    if warm:
        worker_pool.warm_up()  # Before the slow imports, on another core.
    with closing(worker_pool):
        with suspend_gc():
            tune_process()
            from crawl_assets.config.project import Project
            from crawl_assets.defs.project_resource import open_crawlbase
            from crawl_assets.pipeline.run_context import RunContext

        with RunContext(Project.from_environment(open_crawlbase), worker_pool) as run_context:
            yield run_context


def run_sites(sites: Sequence[str], only: Sequence[str], log_format: str, *, refetch: bool = False) -> int:
    names = _select_sites(sites)
    with open_run_context(warm=len(names) == 1) as run_context, ExitStack() as exit_stack:
        from crawl_assets.storage.schemas import ASSET_SCHEMAS
        from crawl_assets.tools.demo.site_file import serve_demo_if_selected

        if unknown := set(only) - ASSET_SCHEMAS.keys():
            raise CrawlError(f"there is no asset {min(unknown)!r}; the assets are {', '.join(ASSET_SCHEMAS)}")
        serve_demo_if_selected(run_context.project, names, exit_stack)
        return crawl_sites(run_context, names, log_format, only=only, refetch=refetch)


def crawl_sites(
    run_context: RunContext, names: list[str], log_format: str = "text", *, only: Sequence[str] = (), **config: bool
) -> int:
    from crawl_assets.delivery.notifications import notify_site

    def crawl_site(executor: JobExecutor, context: RunContext, run: PlannedRun) -> None:
        days = [run_context.project.get_current_day()]
        executor.execute_job(context, run.name, days, only, is_continuation=run.is_continuation, **config)

    exit_code = execute_runs(run_context, names, log_format, crawl_site)
    for name in set(names).intersection(run_context.project.list_site_names()):
        if (report := run_context.get_report(name)).error and not (report.stop_reason or report.is_busy):
            notify_site(run_context.project, name, "failure", f"failed: {report.error}")
    return exit_code


def backfill_site(site: str, first: date | None, last: date | None, log_format: str) -> int:
    [name] = _select_sites([site])
    with open_run_context() as run_context:
        from crawl_assets.processing.parse_cache import DERIVED_SCHEMAS

        today = run_context.project.get_current_day()
        stores = run_context.project.get_site_store(name).list_crawl_stores()
        crawled = [day for store in stores for day in store.list_days("fetched_pages")]
        if first and last and first > last:
            raise CrawlError(f"--from {first} is after --to {last}")
        if crawled:  # The site may come from another crawlbase, with days before this one's first partition.
            run_context.project.crawlbase.update_first_day(min(crawled))
        start, end = max(first or date.min, min(crawled, default=today)), min(last or today, today)
        days = [start + timedelta(days=number) for number in range((end - start).days + 1)]

        def recompute_days(executor: JobExecutor, context: RunContext, run: PlannedRun) -> None:
            name = run.name
            executor.execute_job(context, name, [day for day in days if day != today])
            if today in days and not run_context.get_report(name).error:
                executor.execute_job(context, name, [today], list(DERIVED_SCHEMAS), recompute=True)
            report = run_context.get_report(name)
            report.headline = f"recomputed {format_count(len(days), 'day')}" + f", {start} to {end}" * bool(days)
            if not days:
                report.notes.append(f"its history runs from {min(crawled, default=today)} to {today}")

        return execute_runs(run_context, [name], log_format, recompute_days)


def accept_hold(site: str) -> int:
    with open_run_context() as run_context:
        name = slugify(site)
        manifest = run_context.project.get_site_store(name).read_site_manifest()
        if not any(other.hold_issues for other in (manifest, *manifest.shards)):
            print_message(f"{name} is not held.")
            return 0
        return crawl_sites(run_context, [name], only=["changes"], accept=True)


def print_due_urls(sites: Sequence[str], *, refetch: bool) -> None:
    names = _select_sites(sites)
    with open_run_context(warm=False) as run_context:
        from crawl_assets.pipeline.site_context import RunOptions, SiteContext

        failures = []
        for name in names:
            try:
                days = [run_context.project.get_current_day()]
                due = [
                    f"{name}\t{reason}\t{url_record.request}"
                    for store in run_context.project.crawlbase.get_site_store(name).list_crawl_stores()
                    for url_record, reason in SiteContext(
                        run_context, store.name, days, RunOptions(refetch)
                    ).list_due_urls()
                ]
            except CrawlError as error:
                failures.append(str(error))
                continue
            print_output("\n".join(due))
            print_message(f"{name}: {format_count(len(due), 'URL')} due, and whatever new links they have")
        if failures:
            raise CrawlError("\n".join(failures))


def _select_sites(sites: Sequence[str]) -> list[str]:
    """Call before opening a run context, which creates the crawlbase. Among known names, an unknown one fails alone."""
    known = list_site_files(SEEDS_DIRECTORY)
    names = list(dict.fromkeys(map(slugify, sites))) or list(known)
    if known.keys().isdisjoint(names):
        raise CrawlError(
            "\n".join(format_unknown_site_error(SEEDS_DIRECTORY, site) for site in sites)
            or format_no_sites_error(SEEDS_DIRECTORY)
        )
    return names
