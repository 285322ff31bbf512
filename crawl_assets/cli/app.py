"""The commands and their options. Each imports its implementation lazily, so that `crawl --help` is fast."""

import gc
import os
import signal
import sys
from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from crawl_assets.cli.terminal import print_message
from crawl_assets.config.environment import load_env_file
from crawl_assets.core.errors import CrawlError

app = typer.Typer(
    help="Keep tables of web data fresh. Sites are described in ./seeds and stored in ./crawlbase, or at $CRAWLBASE.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

SiteArgument = Annotated[str, Argument(help="The stem of a file in seeds/.", show_default=False)]
SitesArgument = Annotated[list[str] | None, Argument(help="Default: all.", show_default=False)]
LogFormatOption = Annotated[Literal["text", "json"], Option(help="json prints one event per line.")]
FormatOption = Annotated[
    Literal["csv", "xlsx", "json", "jsonl", "parquet"] | None, Option(help="Default: by -o, or else csv.")
]
OutputOption = Annotated[Path | None, Option("--output", "-o", help="Default: standard output.")]
RawOption = Annotated[bool, Option("--raw", help="CSV for programs: no formula guard, and times with their offset.")]
_DATE_FORMATS = ["%Y-%m-%d"]
_DATETIME_FORMATS = [
    *_DATE_FORMATS,
    "%Y-%m-%dT%H:%M",
    "%Y-%m-%dT%H:%M:%S",
    "%Y-%m-%d %H:%M:%S",
    "%Y-%m-%dT%H:%M:%S%z",
    "%Y-%m-%dT%H:%M:%S.%f%z",
]


def _show_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        print(f"crawl-assets {version('crawl-assets')}")
        raise typer.Exit


@app.callback()
def _prepare_command(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    load_env_file()


@app.command("run")
def run_sites(
    sites: SitesArgument = None,
    refetch: Annotated[bool, Option("--refetch", help="Fetch every page, due or not.")] = False,
    if_due: Annotated[bool, Option("--if-due", help="Skip the sites that `crawl ui` would not start now.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="List what is due, and fetch nothing.")] = False,
    only: Annotated[list[str] | None, Option(metavar="ASSET", help="Materialize this asset alone. Repeatable.")] = None,
    log_format: LogFormatOption = "text",
) -> None:
    """Fetch what is due and update all tables."""
    from crawl_assets.cli import materialize

    exit_code = 0
    if if_due:
        from crawl_assets.cli.due_sites import select_due_sites

        sites, exit_code = select_due_sites(sites or [], log_format)
        if not sites:
            raise typer.Exit(exit_code)
    if dry_run:
        materialize.print_due_urls(sites or [], refetch=refetch)
    else:
        raise typer.Exit(materialize.run_sites(sites or [], only or [], log_format, refetch=refetch) or exit_code)


@app.command("add")
def add_seeds(
    urls: list[str], site: Annotated[str | None, Option(help="Default: a name made from the host.")] = None
) -> None:
    """Write or extend a seed file."""
    from crawl_assets.config.seed_writer import add_urls

    for added in add_urls(Path("seeds"), urls, site):
        duplicates_note = f", {added.existing_count} already there" if added.existing_count else ""
        print_message(
            f"{added.path}: {added.new_count} added{duplicates_note}. Crawl it with `crawl run {added.site}`."
        )


@app.command("export")
def export_data(
    site: Annotated[str, Argument(help="A site, or '*' for all.", show_default=False)],
    table: Annotated[str, Argument(help="A records table, or urls, pages, links, changes, files or warc.")],
    format: FormatOption = None,
    output: OutputOption = None,
    history: Annotated[bool, Option("--history", help="Every stored version, with its fetched_at.")] = False,
    since: Annotated[
        datetime | None, Option(formats=_DATETIME_FORMATS, metavar="TIME", help="Rows changed since (UTC).")
    ] = None,
    raw: RawOption = False,
) -> None:
    """Write a current table, or the stored bodies as a directory of files or as WARC."""
    from crawl_assets.cli.archive import export_bodies
    from crawl_assets.cli.export import export_table

    output = None if output == Path("-") else output
    if table in ("files", "warc"):
        export_bodies(site, table, format, output, history=history, since=since)
    else:
        export_table(site, table, format, output, history=history, since=since, raw=raw)


@app.command("sql")
def query_tables(
    query: Annotated[str, Argument(help="DuckDB SQL, or - to read it from standard input.", show_default=False)],
    format: FormatOption = None,
    output: OutputOption = None,
    raw: RawOption = False,
) -> None:
    """Query the current tables. Each is the union of all sites, with a `site` column."""
    from crawl_assets.cli.export import export_query

    export_query(sys.stdin.read() if query == "-" else query, format, None if output == Path("-") else output, raw=raw)


@app.command("import")
def import_warc(
    site: SiteArgument, files: Annotated[list[Path], Argument(exists=True, dir_okay=False, help="WARC files.")]
) -> None:
    """Add archived responses to a site's log and update its tables. It sends no request."""
    from crawl_assets.cli.archive import import_files

    raise typer.Exit(import_files(site, files))


@app.command("try")
def try_rules(
    site: SiteArgument,
    url: Annotated[str | None, Argument(help="A URL, a /path or a saved file. Default: the first seed.")] = None,
    file: Annotated[Path | None, Option(exists=True, dir_okay=False, help="Read this as the URL's body.")] = None,
    body: Annotated[str | None, Option(help="For a POST: JSON, or a form such as q=tea&page=2.")] = None,
    live: Annotated[bool, Option("--live", help="Fetch the page even if its body is stored.")] = False,
    show_all: Annotated[bool, Option("--all", help="Show every record and link, and full values.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Apply the site's rules to one page, and show its records and links. It stores nothing."""
    from crawl_assets.core.process_tuning import tune_process

    tune_process()
    from crawl_assets.cli.preview import show_preview

    raise typer.Exit(show_preview(site, url, file=file, body=body, live=live, show_all=show_all, as_json=as_json))


@app.command("repair")
def repair_rules(
    site: SiteArgument, apply: Annotated[bool, Option("--apply", help="Write the proposed rules.")] = False
) -> None:
    """Propose new rules for those that stopped working, from stored pages. It sends no request."""
    from crawl_assets.core.process_tuning import tune_process

    tune_process()
    from crawl_assets.cli.repair import repair_site
    from crawl_assets.config.project import Project

    repair_site(Project.from_environment(), site, apply=apply)


@app.command("test")
def check_rules(
    sites: SitesArgument = None,
    update: Annotated[
        bool, Option("--update", help="Save pages from the crawlbase, and accept the current results.")
    ] = False,
) -> None:
    """Check the rules offline against the pages and expected records in seeds/_tests/."""
    from crawl_assets.core.process_tuning import tune_process

    tune_process()
    from crawl_assets.cli.site_tests import check_saved_pages

    raise typer.Exit(check_saved_pages(sites or [], update=update))


@app.command("learn")
def learn_table(
    site: SiteArgument,
    table: Annotated[str, Argument(help="The table to write, or to add fields to.", show_default=False)],
    url: Annotated[str, Argument(help="The example page: a URL or a /path.", show_default=False)],
    values: Annotated[
        list[str] | None, Argument(metavar="[FIELD=VALUE]...", help="Values on that page. Default: propose fields.")
    ] = None,
    each: Annotated[
        str | None, Option(metavar="SELECTOR", help="A list's items, or none for a detail page. Default: inferred.")
    ] = None,
    body: Annotated[str | None, Option(help="For a POST: JSON, or a form such as q=tea&page=2.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the rules, and write nothing.")] = False,
) -> None:
    """Write a table's rules from the values on one page, and test them on the site's other pages."""
    from crawl_assets.core.process_tuning import tune_process

    tune_process()
    from crawl_assets.cli.learn import learn_rules

    learn_rules(site, table, url, values or [], each=each, body=body, dry_run=dry_run)


@app.command("ui")
def start_ui(port: Annotated[int, Option(min=1, max=65535)] = 3000, log_format: LogFormatOption = "text") -> None:
    """Start the Dagster UI, and the daemon that keeps the sites fresh, on loopback."""
    from crawl_assets.cli.ui import serve_ui

    raise typer.Exit(serve_ui(port, log_format))


@app.command("demo")
def start_demo(
    serve: Annotated[bool, Option("--serve", help="Only serve the shop, as the tutorial needs.")] = False,
    port: Annotated[
        int | None, Option(min=0, max=65535, help="With --serve, overrides the shop's default port.")
    ] = None,
) -> None:
    """Crawl a bundled local shop, show what changes in it, and repair the rules after its redesign."""
    from crawl_assets.cli.demo import run_demo, run_demo_server

    if serve:
        run_demo_server(port)
    else:
        raise typer.Exit(run_demo())


@app.command("status")
def show_site_status(
    sites: SitesArgument = None, as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False
) -> None:
    """Show each site's queue, freshness, runs and health."""
    from crawl_assets.cli.status import show_status

    show_status(sites or [], as_json=as_json)


@app.command("report")
def create_report(
    sites: SitesArgument = None,
    output: Annotated[Path, Option("--output", "-o", dir_okay=False, help="The page to write.")] = Path("report.html"),
    days: Annotated[int, Option(min=1, max=3650, help="How far back to plot.")] = 90,
) -> None:
    """Write one HTML page with plots of each site's records, changes, errors and freshness."""
    from crawl_assets.cli.report import write_report
    from crawl_assets.config.project import Project

    raise typer.Exit(write_report(Project.from_environment(), sites or [], output, days))


@app.command("why")
def show_url_history(url: str, site: Annotated[str | None, Option(help="Default: every site.")] = None) -> None:
    """Show where a URL was found, its recent fetches and its next fetch."""
    from crawl_assets.cli.why import explain_url

    explain_url(url, site)


@app.command("backfill")
def backfill_site(
    site: SiteArgument,
    first_day: Annotated[
        datetime | None, Option("--from", formats=_DATE_FORMATS, help="Default: its first crawl.")
    ] = None,
    last_day: Annotated[datetime | None, Option("--to", formats=_DATE_FORMATS, help="Default: today.")] = None,
    log_format: LogFormatOption = "text",
) -> None:
    """Recompute history from stored bodies under the current rules. It sends no request."""
    from crawl_assets.cli import materialize

    raise typer.Exit(
        materialize.backfill_site(site, first_day and first_day.date(), last_day and last_day.date(), log_format)
    )


@app.command("accept")
def accept_hold(site: SiteArgument) -> None:
    """Publish the tables that a health check is holding."""
    from crawl_assets.cli import materialize

    raise typer.Exit(materialize.accept_hold(site))


@app.command("kick")
def kick_site(
    site: SiteArgument,
    match: Annotated[str | None, Argument(help="A regular expression for URLs in any state.")] = None,
) -> None:
    """Make buried and failing URLs due again."""
    from crawl_assets.cli import maintenance

    maintenance.kick_site(site, match)


@app.command("pause")
def pause_site(site: SiteArgument) -> None:
    """Stop fetching for a site, also in a run that is under way."""
    from crawl_assets.cli import maintenance

    maintenance.set_paused(site, paused=True)


@app.command("resume")
def resume_site(site: SiteArgument) -> None:
    """Let a paused site be fetched again."""
    from crawl_assets.cli import maintenance

    maintenance.set_paused(site, paused=False)


@app.command("rename")
def rename_site(site: SiteArgument, new_name: Annotated[str, Argument(show_default=False)]) -> None:
    """Give a site another name, with its files, saved tests, data and delivery cursors."""
    from crawl_assets.cli import maintenance

    maintenance.rename_site(site, new_name)


@app.command("clean")
def clean_site(
    site: SiteArgument,
    before: Annotated[
        datetime | None,
        Option(formats=_DATE_FORMATS, help="Only older bodies, except those that the current tables need."),
    ] = None,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask for confirmation.")] = False,
) -> None:
    """Delete all stored data of a site, or its old bodies."""
    from crawl_assets.cli import maintenance

    maintenance.clean_site(site, before and before.date(), confirm=not yes)


@app.command("check")
def check_files(
    sites: SitesArgument = None,
    repair: Annotated[
        bool, Option("--repair", help="Rebuild all derived data from the logs. It sends no request.")
    ] = False,
) -> None:
    """Read every stored file, and list those that are damaged or missing."""
    from crawl_assets.cli.check import check_sites

    raise typer.Exit(check_sites(sites or [], repair=repair))


@app.command("schema")
def print_schema() -> None:
    """Print the JSON Schema of site files, for completion in an editor."""
    import json

    from crawl_assets.config.json_schema import build_site_schema

    print(json.dumps(build_site_schema(), indent=2))


def main() -> None:
    # SIGTERM unwinds the stack as Ctrl-C does, which removes temporary files and releases leases.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(prog_name="crawl")
    except BrokenPipeError:
        os._exit(0)  # The reader of stdout, such as `head`, closed the pipe.
    except (CrawlError, OSError) as error:
        print_message(f"error: {error}")
        sys.exit(1)
    finally:
        gc.freeze()  # The collection at exit would take seconds on a large site's URL records.
