"""`crawl export SITE files`, `crawl export SITE warc` and `crawl import`."""

from collections.abc import Sequence
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from crawl_assets.cli.terminal import print_message
from crawl_assets.config.site_files import slugify
from crawl_assets.core.errors import CrawlError
from crawl_assets.core.formatters import format_count


def export_bodies(
    site: str, table: str, format: str | None, output: Path | None, *, history: bool, since: datetime | None
) -> None:
    from crawl_assets.config.project import Project

    if site == "*":
        raise CrawlError(f"'*' applies only to tables; export `{table}` for one site at a time")
    if format:
        raise CrawlError(f"--format {format} applies only to tables, not to `{table}`")
    store = Project.from_environment().get_site_store(site)
    since = since and since.replace(tzinfo=since.tzinfo or UTC)
    if table == "files":
        from crawl_assets.tools.archive.file_tree import INDEX_FILE_NAME, export_files

        if history:
            raise CrawlError(f"--history does not apply to `files`; use `crawl export {site} warc --history`")
        if output is None or (output.exists() and not output.is_dir()):
            raise CrawlError("exporting `files` requires an output directory; set it with -o")
        written_count, unchanged_count = export_files(store, output, since)
        unchanged_note = f", {unchanged_count:,} unchanged" if unchanged_count else ""
        print_message(
            f"{store.name}: {format_count(written_count, 'file')} written"
            f"{unchanged_note}. {output / INDEX_FILE_NAME} lists their URLs."
        )
        return
    from crawl_assets.cli.export import open_output
    from crawl_assets.tools.archive.warc_writer import write_warc

    with open_output(output) as file:
        if file.isatty():
            raise CrawlError(f"cannot write WARC to a terminal; set an output file such as -o {store.name}.warc.gz")
        use_gzip = output is not None and output.suffix.lower() == ".gz"
        written_count = write_warc(store, file, gzip=use_gzip, history=history, since=since)
    print_message(f"{store.name}: {format_count(written_count, 'response')} written.")


def import_files(site: str, paths: Sequence[Path]) -> int:
    from crawl_assets.cli.materialize import crawl_sites, open_run_context

    with open_run_context() as run_context:
        from crawl_assets.pipeline.site_context import RunOptions, SiteContext
        from crawl_assets.processing.parse_cache import DERIVED_SCHEMAS
        from crawl_assets.tools.archive.warc_import import import_archives

        name, project = slugify(site), run_context.project
        run_context.load_site(name)  # Validate the site files before reading the archives.
        if project.crawlbase.get_site_store(name).read_manifest().shard_count > 1:
            raise CrawlError(f"{name} has shards; set `shards: 1`, run `crawl run {name}`, import, and set it back")
        with closing(
            SiteContext(run_context, name, [project.get_current_day()], RunOptions(purpose="`crawl import`"))
        ) as run:
            result = import_archives(run, run_context.worker_pool, paths, project.clock())
        print_message(f"{name}: {format_count(result.response_count, 'response')} imported")
        for reason, skipped_count in result.skip_counts.most_common():
            print_message(f"  skipped: {skipped_count:,} {reason}")
        if result.excluded_page_count:
            excluded_pages = format_count(result.excluded_page_count, "page")
            print_message(
                f"  stored, but excluded by the site's settings: {excluded_pages}; `crawl export {name} urls` says why"
            )
        if not run.store.read_manifest().last_fetch_id:
            raise CrawlError("nothing could be imported")
        return crawl_sites(run_context, [name], only=[*DERIVED_SCHEMAS, "changes", "crawl_db"])
