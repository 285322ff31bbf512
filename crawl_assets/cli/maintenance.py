"""The commands that operate on a site's queue and storage: kick, pause, resume, rename and clean."""

import os
from contextlib import ExitStack
from datetime import date
from pathlib import Path

import typer

from crawl_assets.cli.terminal import print_message
from crawl_assets.config.project import Project
from crawl_assets.config.site_files import slugify
from crawl_assets.core.errors import CrawlError
from crawl_assets.core.formatters import format_count
from crawl_assets.tools import rename
from crawl_assets.tools.clean import delete_old_bodies, delete_site
from crawl_assets.tools.kick import kick_urls


def kick_site(site: str, pattern: str | None) -> None:
    project = Project.from_environment()
    store = project.get_site_store(site)
    kicked_count = sum(kick_urls(crawl_store, pattern, project.clock()) for crawl_store in store.list_crawl_stores())
    print_message(f"{store.name}: {format_count(kicked_count, 'URL')} made ready for the next run.")


def set_paused(site: str, *, paused: bool) -> None:
    project = Project.from_environment()
    store = (
        project.crawlbase.get_site_store(slugify(site))
        if slugify(site) in project.list_site_names()
        else project.get_site_store(site)
    )
    manifest, _ = store.update_manifest(lambda manifest: setattr(manifest, "is_paused", paused))
    for shard_store in store.list_shard_stores(manifest.shard_count):
        shard_store.update_manifest(lambda manifest: setattr(manifest, "is_paused", paused))
    print_message(
        f"{store.name} is paused until `crawl resume {store.name}`." if paused else f"{store.name} is resumed."
    )


def rename_site(site: str, new_site: str) -> None:
    if (
        not any(map(str.isalnum, new_site))
        or "/" in new_site
        or Path(new_site).suffix in (".yaml", ".yml", ".txt", ".csv", ".py")
    ):
        raise CrawlError(
            f"{new_site!r} is not a site's name; write one such as my-shop, without a directory or extension"
        )
    project, name, new_name = Project.from_environment(), slugify(site), slugify(new_site)
    with ExitStack() as exit_stack:
        instance = None
        if os.environ.get("DAGSTER_HOME") or Path(".dagster").is_dir():
            # Slow, so it is opened before the site becomes unavailable.
            from crawl_assets.defs.dagster_home import open_instance, prepare_dagster_home

            instance = exit_stack.enter_context(open_instance(prepare_dagster_home()))

        def rename_partition() -> None:
            if instance:
                instance.add_dynamic_partitions("site", [new_name])
                instance.delete_dynamic_partition("site", name)

        rename.rename_site(project, name, new_name, rename_partition)
    print_message(f"{name} is now {new_name}.")
    for note in rename.deliver_renamed_rows(project, new_name):
        print_message(f"  {note}")


def clean_site(site: str, before: date | None, *, confirm: bool) -> None:
    store = Project.from_environment().get_site_store(site)
    if before is None:
        size_bytes = sum(store.list_files("").values())
        prompt = f"Delete all of {store.get_location('')} ({size_bytes / 1e6:,.1f} MB): its tables, changes and bodies?"
    else:
        prompt = (
            f"Delete the bodies that {store.name} stored before {before}, and their part of its history? "
            "The current tables and `changes` are kept."
        )
    if confirm:
        typer.confirm(prompt, abort=True, err=True)
    if before is None:
        delete_site(store)
        print_message(f"{store.name} is deleted. While it has a seed file, the next run crawls it from scratch.")
    else:
        results = [delete_old_bodies(crawl_store, before) for crawl_store in store.list_crawl_stores()]
        body_count, size_bytes = map(sum, zip(*results, strict=True))
        print_message(f"{store.name}: deleted {body_count:,} of its bodies, which frees {size_bytes / 1e6:,.1f} MB.")
