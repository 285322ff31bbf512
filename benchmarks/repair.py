"""Score `crawl repair` in one process, on pairs of real pages from before and after a redesign.

    python benchmarks/repair.py DATA_DIRECTORY [--held-out] [--remove-values] [--sites REGEX] [--errors]

DATA_DIRECTORY has `labels.jsonl` and `pages/`, as docs/repair.md describes. Every third site is held out from tuning.
"""

import argparse
import gzip
import json
import re
import time
from collections import Counter, defaultdict
from pathlib import Path

from crawl_assets.config.settings import Settings
from crawl_assets.core.request import Request
from crawl_assets.extract.elements import get_text
from crawl_assets.learning.evaluation import compile_reader, normalize_text
from crawl_assets.learning.repair.page_history import PageHistory, SiteSample
from crawl_assets.learning.repair.proposal import propose_repairs
from crawl_assets.learning.stored_pages import StoredPage
from crawl_assets.parse.page import Page


def read_pairs(directory, held_out):
    pairs = [json.loads(line) for line in (directory / "labels.jsonl").read_text(encoding="utf-8").splitlines()]
    sites = sorted({pair["site"] for pair in pairs})
    return [pair for pair in pairs if (sites.index(pair["site"]) % 3 == 2) == held_out]


def build_page(body):
    return Page(Request("http://127.0.0.1/item"), body, {"content-type": "text/html; charset=utf-8"})


def list_texts(value):
    return [text for item in (value if isinstance(value, list) else [value]) if (text := normalize_text(item))]


def remove_values(page, labels):
    """Return `page` without the elements that show the new values of the broken fields."""
    texts = {text for label in labels if label["state"] == "empty" for text in list_texts(label["new"])}
    for element in [element for element in page.tree.select("body *") if get_text(page, element) in texts]:
        element.extract()
    return build_page(page.tree.html.encode())


def score_pair(pair, directory, removes_values):
    """Yield (field, label, actual values, the new source or None)."""
    old, new = (
        build_page(gzip.decompress((directory / "pages" / pair[key]).read_bytes())) for key in ("old_page", "new_page")
    )
    if removes_values:
        new = remove_values(new, pair["fields"].values())
    rules = {name: label["rule"] for name, label in pair["fields"].items()}
    history = PageHistory(StoredPage(2, new, 0), [StoredPage(1, old, 0)])
    for name, rule in rules.items():
        history.published["items", name].update(list_texts(compile_reader(rule)(old, None)))
    settings = Settings.model_validate({"records": {"items": {"fields": rules}}})
    sources = {rule.key_path[-1]: rule.new_source for rule in propose_repairs(settings, SiteSample([history]))}
    for name, label in pair["fields"].items():
        rule = (sources.get(name) or rules[name]) | {"many": rules[name].get("many", False)}
        yield name, label, list_texts(compile_reader(rule)(new, None)), sources.get(name)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--held-out", action="store_true", help="score the held-out sites instead of the others")
    parser.add_argument("--remove-values", action="store_true", help="delete the values from the new pages first")
    parser.add_argument("--sites", default="", metavar="REGEX")
    parser.add_argument("--errors", action="store_true", help="print each field that is not right")
    arguments = parser.parse_args()
    counts = defaultdict(Counter)
    for pair in read_pairs(arguments.data_directory, arguments.held_out):
        if not re.search(arguments.sites, pair["name"]):
            continue
        for name, label, actual, source in score_pair(pair, arguments.data_directory, arguments.remove_values):
            if arguments.remove_values and label["state"] != "empty":
                continue
            expected = list_texts(label["new"])
            verdict = "right" if actual == expected else "wrong" if actual else "empty"
            is_broken = label["state"] != "intact"
            for group in ("all broken fields", f"{pair['content']} content") if is_broken else ("unbroken fields",):
                counts[group][verdict] += 1
                counts[group]["replaced"] += source is not None
                counts[group]["replaced and wrong"] += source is not None and verdict == "wrong"
            if arguments.errors and verdict != "right" and not (arguments.remove_values and verdict == "empty"):
                print(
                    f"{verdict} {pair['name']}.{name} ({label['state']}) {source}: {actual!r:.70} != {expected!r:.70}"
                )
    for group, count in sorted(counts.items()):
        total = count["right"] + count["wrong"] + count["empty"]
        shares = " ".join(
            f"{key} {count[key] / total:.1%}" for key in ("right", "wrong", "empty", "replaced", "replaced and wrong")
        )
        print(f"{group}: {shares} (n={total})")
    print(f"{time.process_time():.0f} CPU s")


if __name__ == "__main__":
    main()
