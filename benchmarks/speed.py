"""End-to-end benchmarks of whole processes with all assets. Usage: speed.py [OPTION...] [JOB...]"""

import argparse
import compileall
import gzip
import json
import os
import re
import shutil
import sys
import time
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import contenders
from contenders import CA_PATH, TITLE_RULES, WORK_DIRECTORY, check_same_pages, create_project, read_records
from daemon import measure_idle_s3_requests, measure_scheduled_crawl, measure_sensor_crawl
from measure import CRAWL_COMMAND, get_median, measure_command
from servers import get_site_root, run_nginx, serve_synthetic_sites

import crawl_assets
from crawl_assets.storage.crawlbase import Crawlbase

SCRAPY_ONLY = {"Scrapy": contenders.run_scrapy}
CRAWLBERG_ONLY = {"crawlberg": contenders.run_crawlberg}
CHEERIO_AND_SCRAPY = {"cheerio": contenders.run_cheerio} | SCRAPY_ONLY


def scale_count(count):
    return max(1, round(count * options.scale))


def measure_median(run):
    return get_median([run() for _ in range(options.runs)])


def compare_runs(label, runs, check=check_same_pages, row_count=None):
    """Print the median cost of each function in `runs`, and exit unless their rows agree with those of the first.

    The runs are interleaved, so that machine noise affects them equally.
    """
    (_, run_reference), *other_runs = runs.items()
    costs = {name: [] for name in runs}
    reference_costs = next(iter(costs.values()))
    for _ in range(options.runs):
        cost, rows = run_reference()
        if row_count not in (None, len(rows)):
            sys.exit(f"{label}: got {len(rows):,} rows, expected {row_count:,}")
        reference_costs.append(cost)
        for name, run in other_runs:
            cost, other_rows = run()
            check(rows, name, other_rows)
            costs[name].append(cost)
    medians = {name: get_median(run_costs) for name, run_costs in costs.items()}
    print(f"{label}: {len(rows):,} rows")
    for name, median in medians.items():
        print(
            f"  {name}: {median.seconds:.1f} s, {median.seconds / get_median(reference_costs).seconds:.2f}x; "
            f"{median.cpu:.1f} s CPU; {max(cost.megabytes for cost in costs[name]):,.0f} MB",
            flush=True,
        )
    return medians


def bind_peers(peers, urls):
    return {} if options.no_peers else {name: partial(run_peer, urls) for name, run_peer in peers.items()}


def compare_crawlers(label, sites, peers, settings=TITLE_RULES, **checks):
    urls = [url for start_urls in sites.values() for url in start_urls]
    runs = {"ours": partial(contenders.run_crawl_assets, sites, settings)} | bind_peers(peers, urls)
    return compare_runs(label, runs, **checks)


def get_crawlbase_size(directory):
    return sum(path.stat().st_size for path in (directory / "crawlbase").rglob("*") if path.is_file())


def benchmark_small_pages():
    with run_nginx([get_site_root("postgresql")] * scale_count(18), WORK_DIRECTORY) as urls:
        compare_crawlers("small pages", {"docs": urls}, CHEERIO_AND_SCRAPY)


def benchmark_large_pages():
    with run_nginx([get_site_root("python")] * scale_count(10), WORK_DIRECTORY) as urls:
        compare_crawlers("large pages", {"docs": urls}, CHEERIO_AND_SCRAPY)


def benchmark_other_manuals():
    with run_nginx([get_site_root("sqlite"), get_site_root("django")] * scale_count(5), WORK_DIRECTORY) as urls:
        compare_crawlers("SQLite and Django manuals", {"docs": urls}, CHEERIO_AND_SCRAPY)


def benchmark_articles():
    sources = sorted(options.articles.glob("*.html.gz"))
    if not sources:
        print(f"news articles: skipped, because --articles {options.articles} has no *.html.gz file", flush=True)
        return
    root = WORK_DIRECTORY / "articles"
    root.mkdir(exist_ok=True)
    for source in sources:
        (root / source.stem).write_bytes(gzip.decompress(source.read_bytes()))
    (root / "index.html").write_text("<title>All</title>" + "".join(f'<a href="{s.stem}">.</a>' for s in sources))
    with run_nginx([root] * scale_count(20), WORK_DIRECTORY) as urls:
        compare_crawlers("news articles", {"docs": urls}, CHEERIO_AND_SCRAPY)


def _build_generated_runs(hosts, settings=TITLE_RULES):
    """Return the start URLs, and the runs that crawl them as one site and as a site for each host."""
    urls = [f"{host}/tree/{scale_count(2000)}/0/0" for host in hosts]
    layouts = {"one site": {"docs": urls}, f"{len(urls)} sites": {f"s{n}": [url] for n, url in enumerate(urls)}}
    return urls, {name: partial(contenders.run_crawl_assets, sites, settings) for name, sites in layouts.items()}


def benchmark_generated_pages():
    with serve_synthetic_sites(8) as hosts:
        urls, runs = _build_generated_runs(hosts)
        compare_runs("generated pages", runs | bind_peers(CRAWLBERG_ONLY, urls), row_count=8 * scale_count(2000))


def benchmark_tls():
    def check_same_paths(rows, name, other_rows):
        """The two servers differ in scheme and port."""
        rows, other_rows = (
            [row | {"url": re.sub(r"^https?:|:\d+", "", row["url"])} for row in side] for side in (rows, other_rows)
        )
        check_same_pages(rows, name, other_rows)

    with serve_synthetic_sites(8, CA_PATH) as tls_hosts, serve_synthetic_sites(8) as plain_hosts:
        urls, runs = _build_generated_runs(tls_hosts, f"{TITLE_RULES}\nca_file: {json.dumps(str(CA_PATH))}")
        runs |= {f"{name}, plain HTTP": run for name, run in _build_generated_runs(plain_hosts)[1].items()}
        runs |= bind_peers(CRAWLBERG_ONLY, urls)
        compare_runs("generated pages over TLS", runs, check_same_paths, row_count=8 * scale_count(2000))


def benchmark_daemon():
    with run_nginx([get_site_root("postgresql")] * scale_count(18), WORK_DIRECTORY) as urls:
        from_cli = measure_median(lambda: contenders.run_crawl_assets({"docs": urls})[0])
        seconds = measure_median(lambda: measure_sensor_crawl({"docs": urls})[0].seconds)
        print(f"by the daemon: {seconds:.1f} s, against {from_cli.seconds:.1f} s", flush=True)


def _build_tree_sites(hosts, page_count):
    return {f"s{index}": [f"{host}/tree/{page_count}/50/0"] for index, host in enumerate(hosts)}


def benchmark_daemon_sites():
    with serve_synthetic_sites(scale_count(50)) as hosts:
        sites, our_costs, peer_costs = _build_tree_sites(hosts, 200), [], []
        for _ in range(options.runs):
            cost, directory = measure_sensor_crawl(sites)
            peer_cost, peer_rows = contenders.run_scrapy_per_site([url for [url] in sites.values()])
            check_same_pages(read_records(directory), "Scrapy", peer_rows)
            our_costs.append(cost)
            peer_costs.append(peer_cost)
        ours, peer = get_median(our_costs), get_median(peer_costs)
        print(
            f"{len(hosts)} sites under the daemon: {ours.seconds:.1f} s, {ours.megabytes:,.0f} MB; "
            f"Scrapy with a process per site {peer.seconds:.1f} s, {peer.seconds / ours.seconds:.2f}x",
            flush=True,
        )


def benchmark_polite_sites():
    with serve_synthetic_sites(scale_count(50)) as hosts:
        cost = measure_median(lambda: measure_sensor_crawl(_build_tree_sites(hosts, 60), pace="")[0])
        print(
            f"{len(hosts)} sites at the default pace, under the daemon: {cost.seconds:.1f} s, {cost.megabytes:,.0f} MB",
            flush=True,
        )


def benchmark_schedule():
    with serve_synthetic_sites(scale_count(250)) as hosts:
        for site_count in (scale_count(50), scale_count(500)):
            sites = _build_tree_sites(islice(cycle(hosts), site_count), 20)
            cost, directory = measure_scheduled_crawl(sites)
            if len(read_records(directory)) != 20 * site_count:
                sys.exit("pages are missing")
            print(
                f"{site_count} sites by the daily schedule: {cost.seconds:.0f} "
                f"s, {cost.seconds / site_count:.2f} s a site, "
                f"{cost.megabytes:,.0f} MB; slowest UI query {cost.slowest_query_seconds:.1f} s",
                flush=True,
            )


def benchmark_idle_s3():
    seconds = scale_count(360)
    with serve_synthetic_sites() as [host]:
        usage = measure_idle_s3_requests({"idle": [f"{host}/tree/20/0/0"]}, seconds)
    print(
        f"an idle site on S3: {usage.idle_requests.total()} requests in {seconds} s {dict(usage.idle_requests)}, or "
        f"{usage.idle_requests.total() * 86400 / seconds:,.0f} a day; its first run took {usage.run_request_count}; "
        f"a run started {usage.kick_seconds:.1f} s after `crawl kick`",
        flush=True,
    )


def benchmark_recrawl():
    root = WORK_DIRECTORY / "changing"
    shutil.rmtree(root, ignore_errors=True)
    shutil.copytree(get_site_root("postgresql"), root)
    results = []
    with run_nginx([root] * scale_count(18), WORK_DIRECTORY) as urls:
        for _ in range(options.runs):
            directory = create_project({"docs": urls})
            first, before = measure_command([*CRAWL_COMMAND, "run"], directory), get_crawlbase_size(directory)
            for path in sorted(root.glob("*.html"))[::100]:
                path.write_text(path.read_text().replace("<title>", "<title>New "))
            second = measure_command([*CRAWL_COMMAND, "run", "--refetch"], directory)
            results.append((first.seconds / second.seconds, second.seconds, get_crawlbase_size(directory) / before - 1))
        ratio, seconds, growth = get_median(results)
        print(
            f"recrawl of every page, 1% changed: {seconds:.1f} s, {ratio:.2f}x the first crawl; storage +{growth:.1%}"
        )
        for label, arguments in (("only its seeds due", ["run"]), ("nothing due, by --if-due", ["run", "--if-due"])):
            idle = measure_median(partial(measure_command, [*CRAWL_COMMAND, *arguments], directory))
            print(f"the same site with {label}: {idle.seconds:.2f} s, {idle.cpu:.2f} s CPU", flush=True)


def benchmark_many_sites():
    with serve_synthetic_sites(scale_count(50)) as hosts:
        compare_crawlers(f"{len(hosts)} sites, 50 ms latency", _build_tree_sites(hosts, 200), SCRAPY_ONLY)


def benchmark_latency():
    page_count = scale_count(4000)
    with serve_synthetic_sites() as [host]:
        sites = {"one": [f"{host}/tree/{page_count}/100/0"]}
        rate = (
            page_count / compare_crawlers("one host, 100 ms latency", sites, {}, row_count=page_count)["ours"].seconds
        )
        print(f"  {rate:.1f} pages/s, {rate / 80:.0%} of what concurrency 8 allows")


def _print_time_excluding_startup(total, startup):
    seconds = {name: total[name].seconds - startup[name].seconds for name in total}
    figures = (f"{name} {value:.1f} s, {value / seconds['ours']:.2f}x" for name, value in seconds.items())
    print(f"  excluding startup: {'; '.join(figures)}", flush=True)


def benchmark_link_chain():
    with serve_synthetic_sites() as [host]:
        _print_time_excluding_startup(
            *(
                compare_crawlers(f"chain of {n:,}", {"chain": [f"{host}/chain/{n}/0"]}, SCRAPY_ONLY)
                for n in (scale_count(2000), 1)
            )
        )


def benchmark_json_api():
    types = {"id": "integer", "name": "text", "price": "number", "stock": "integer"}
    fields = json.dumps({name: {"json": name, "type": kind} for name, kind in types.items()})
    rules = f"follow: {{json: next}}\nrecords: {{docs: {{each: {{json: items}}, key: id, fields: {fields}}}}}"
    peers = {"Scrapy": partial(contenders.run_scrapy, spider_name="api")}

    def check_same_records(rows, _, peer_rows):
        ours, theirs = ({(r["id"], r["name"], r["price"], r["stock"]) for r in side} for side in (rows, peer_rows))
        if ours != theirs:
            sys.exit("the records differ")

    with serve_synthetic_sites() as [host]:
        _print_time_excluding_startup(
            *(
                compare_crawlers("JSON API", {"api": [f"{host}/api/{n}/0"]}, peers, rules, check=check_same_records)
                for n in (scale_count(1000), 1)
            )
        )


def benchmark_reextraction():
    with run_nginx([get_site_root("postgresql")] * scale_count(86), WORK_DIRECTORY) as urls:
        directory = create_project({"docs": urls})
        measure_command([*CRAWL_COMMAND, "run"], directory)
    pages, defaults = len(read_records(directory)), directory / "seeds/_defaults.yaml"

    def edit_and_extract():
        defaults.write_text(defaults.read_text().replace("fields: {", f"fields: {{f{time.time_ns()}: p, "))
        return measure_command(
            [*CRAWL_COMMAND, "run", "--only", "extractions", "--only", "processed_output"], directory
        )

    cost = measure_median(edit_and_extract)
    print(
        f"re-extracting {pages:,} stored pages: {cost.seconds:.1f} s, {pages / cost.seconds:,.0f} pages/s", flush=True
    )


def benchmark_commands():
    with serve_synthetic_sites() as [host]:
        directory = create_project({"small": [f"{host}/tree/200/0/0"]})
        measure_command([*CRAWL_COMMAND, "run"], directory)
        for arguments in ("run", "--help", "export small docs", "status", f"try small {host}/tree/200/0/1"):
            seconds = measure_median(
                lambda arguments=arguments: measure_command([*CRAWL_COMMAND, *arguments.split()], directory)
            ).seconds
            print(f"crawl {arguments.split()[0]}: {seconds:.2f} s", flush=True)


def benchmark_million_pages():
    with serve_synthetic_sites() as [host]:
        for pages in (scale_count(100_000), scale_count(1_000_000)):
            due = "recrawl: {min: 9d, max: 9d, pages: [{match: '00$', max: 1s}]}"
            directory = create_project({"big": [f"{host}/tree/{pages}/0/0"]}, f"{TITLE_RULES}\n{due}")
            cost = measure_command([*CRAWL_COMMAND, "run"], directory)
            if (
                Crawlbase(str(directory / "crawlbase")).get_site_store("big").read_manifest().tables["docs"]["rows"]
                != pages
            ):
                sys.exit("pages are missing")
            print(
                f"{pages:,} pages: {cost.seconds:.0f} s, {pages / cost.seconds:,.0f} pages/s, {cost.megabytes:.0f} MB",
                flush=True,
            )
        for label, command in (("a run with 1% due", "run"), ("crawl status", "status")):
            cost = measure_command([*CRAWL_COMMAND, command], directory)
            print(f"  {label}: {cost.seconds:.1f} s, {cost.megabytes:.0f} MB", flush=True)


JOBS = {
    "small": benchmark_small_pages,
    "large": benchmark_large_pages,
    "others": benchmark_other_manuals,
    "articles": benchmark_articles,
    "generated": benchmark_generated_pages,
    "tls": benchmark_tls,
    "daemon": benchmark_daemon,
    "daemon_sites": benchmark_daemon_sites,
    "polite": benchmark_polite_sites,
    "schedule": benchmark_schedule,
    "idle_s3": benchmark_idle_s3,
    "recrawl": benchmark_recrawl,
    "sites": benchmark_many_sites,
    "latency": benchmark_latency,
    "chain": benchmark_link_chain,
    "api": benchmark_json_api,
    "reextract": benchmark_reextraction,
    "commands": benchmark_commands,
    "million": benchmark_million_pages,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"{', '.join(JOBS)}; default: all but million")
    parser.add_argument("--runs", type=int, default=3, help="each figure is the median of this many")
    parser.add_argument(
        "--scale", type=float, default=1, help="multiplies each job's count of hosts, sites, pages or seconds"
    )
    parser.add_argument("--no-peers", action="store_true", help="skip the peers, except in daemon_sites")
    parser.add_argument(
        "--articles",
        type=Path,
        default=Path(__file__).parents[2] / "shared/data/articles/html",
        help="the directory of *.html.gz news pages for the articles job",
    )
    options = parser.parse_args()
    if unknown_jobs := [name for name in options.jobs if name not in JOBS]:
        parser.error(f"unknown job {unknown_jobs[0]}; choose from {', '.join(JOBS)}")
    if options.runs < 1 or options.scale <= 0:
        parser.error("--runs and --scale must be positive")
    WORK_DIRECTORY.mkdir(exist_ok=True)
    # The peers are compiled too. With PYTHONDONTWRITEBYTECODE, every process would compile an editable install again.
    compileall.compile_dir(Path(crawl_assets.__file__).parent, quiet=1)
    print(f"{os.cpu_count()} cores, Python {sys.version.split()[0]}, median of {options.runs}, scale {options.scale:g}")
    for name in options.jobs or [name for name in JOBS if name != "million"]:
        JOBS[name]()
