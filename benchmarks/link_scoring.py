"""The PageRank that `max_pages` of 10% collects on a generated web. Usage: link_scoring.py [SEED...]

Host sizes, inlinks and outlinks follow power laws. The web is served on loopback addresses, and `crawl run` crawls it.
"""

import asyncio
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import uvloop
from measure import CRAWL_COMMAND
from servers import find_free_port, run_server
from synthetic import HttpProtocol

PAGE_COUNT, HOST_COUNT, SEED_COUNT = 20_000, 200, 5
MAX_PAGES = PAGE_COUNT // 10
INTERNAL_FRACTION = 0.7


def generate_web(random_seed):
    """Return each page's host, each page's links, and the seed pages. A host's first page is its home page."""
    generator = np.random.default_rng(random_seed)
    host_weights = 1 / np.arange(1, HOST_COUNT + 1)
    hosts = generator.choice(HOST_COUNT, PAGE_COUNT, p=host_weights / host_weights.sum())
    pages_by_host = [np.flatnonzero(hosts == host) for host in range(HOST_COUNT)]
    popularity = generator.pareto(1.1, PAGE_COUNT) + 1  # Gives the web's in-degree exponent of 2.1.
    all_pages = np.arange(PAGE_COUNT), np.cumsum(popularity)
    links = [[] for _ in range(PAGE_COUNT)]
    for pages in pages_by_host:
        host_pages = pages, np.cumsum(popularity[pages])
        for index, page in enumerate(pages):
            links[pages[generator.integers(max(index, 1))]].append(page)  # Makes it reachable from its home page.
            links[page].append(pages[0])
            for _ in range(min(200, int(4 * (generator.pareto(1.7) + 1)))):
                targets, weights = host_pages if generator.random() < INTERNAL_FRACTION else all_pages
                links[page].append(targets[np.searchsorted(weights, generator.random() * weights[-1])])
    links = [generator.permutation(sorted(set(targets) - {page})).tolist() for page, targets in enumerate(links)]
    return hosts, links, generator.choice(PAGE_COUNT, SEED_COUNT, replace=False).tolist()


def compute_pagerank(links):
    """The standard PageRank of the whole web, of which the crawler sees a part."""
    counts, targets = np.array([len(targets) for targets in links]), np.concatenate(links).astype(int)
    ranks = np.full(len(links), 1 / len(links))
    for _ in range(100):
        ranks = 0.85 * np.bincount(targets, np.repeat(ranks / np.maximum(counts, 1), counts), len(links))
        ranks += (1 - ranks.sum()) / len(links)
    return ranks


def search_breadth_first(links, seeds):
    pages, seen = list(seeds), set(seeds)
    for page in pages:
        pages += [target for target in links[page] if target not in seen]
        seen.update(links[page])
    return pages[:MAX_PAGES]


def build_url(hosts, port, page):
    return f"http://127.0.0.{hosts[page] + 1}:{port}/{page}"


async def serve_web(random_seed, port):
    hosts, links, _ = generate_web(random_seed)

    def build_response(path):
        if not path[1:].isdigit():
            return 0, "text/plain", None
        anchors = (f'<a href="{build_url(hosts, port, target)}">Link</a>' for target in links[int(path[1:])])
        return 0, "text/html", f"<title>Page {path}</title>{''.join(anchors)}"

    addresses = [f"127.0.0.{host + 1}" for host in range(HOST_COUNT)]
    server = await asyncio.get_running_loop().create_server(lambda: HttpProtocol(build_response), addresses, port)
    await server.serve_forever()


def crawl_web(random_seed, hosts, seeds):
    port = find_free_port()
    with (
        tempfile.TemporaryDirectory() as directory,
        run_server([sys.executable, __file__, "serve", str(random_seed), str(port)], port),
    ):
        # The address guard only allows a loopback host that is listed, here by a URL that responds with 404.
        urls = [build_url(hosts, port, page) for page in seeds]
        urls += [f"http://127.0.0.{host + 1}:{port}/none" for host in range(HOST_COUNT)]
        Path(directory, "seeds").mkdir()
        Path(directory, "seeds/web.yaml").write_text(f"urls: {urls}\nscope: host\ndelay: 0\nmax_pages: {MAX_PAGES}\n")
        subprocess.run([*CRAWL_COMMAND, "run"], cwd=directory, check=True, capture_output=True)
        query = [*CRAWL_COMMAND, "sql", "select url from urls where live and role = 'page'", "--format", "csv"]
        lines = subprocess.check_output(query, cwd=directory, text=True).split()[1:]
    return [int(line.strip('"').rpartition("/")[2]) for line in lines]


def compare_orders(random_seed):
    hosts, links, seeds = generate_web(random_seed)
    ranks = compute_pagerank(links)
    pages_by_order = {
        "breadth first": search_breadth_first(links, seeds),
        "crawl run": crawl_web(random_seed, hosts, seeds),
        "best possible": np.argsort(-ranks)[:MAX_PAGES],
    }
    for name, pages in pages_by_order.items():
        host_share = max(Counter(hosts[pages]).values()) / len(pages)
        print(
            f"seed {random_seed}, {name}: {len(pages):,} pages, {ranks[pages].sum():.1%} of PageRank, "
            f"{host_share:.1%} on the largest host"
        )


if __name__ == "__main__":
    if sys.argv[1:2] == ["serve"]:
        uvloop.run(serve_web(int(sys.argv[2]), int(sys.argv[3])))
    else:
        for argument in sys.argv[1:] or [101, 102, 103]:
            compare_orders(int(argument))
