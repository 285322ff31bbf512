"""Score `crawl learn` in one process, on labelled pages of real sites.

    python benchmarks/learning.py fields|pagination DATA_DIRECTORY [--held-out] [--sites REGEX] [--errors]

DATA_DIRECTORY has `labels.jsonl` and `pages/`, as docs/learning.md describes. Every third site is held out from tuning.
"""

import argparse
import gzip
import json
import re
import time
from collections import Counter
from pathlib import Path
from statistics import median

from crawl_assets.config.rules import RecordRule
from crawl_assets.config.settings import Settings
from crawl_assets.core.errors import CrawlError
from crawl_assets.core.request import Request
from crawl_assets.core.urls import normalize_url
from crawl_assets.learning.evaluation import normalize_text
from crawl_assets.learning.induction.next_page import learn_next_rule, list_followed_requests
from crawl_assets.learning.induction.table_induction import extract_rows, learn_table
from crawl_assets.parse.page import Page


def read_labels(directory, site_key, held_out):
    labels = [json.loads(line) for line in (directory / "labels.jsonl").read_text(encoding="utf-8").splitlines()]
    sites = sorted({label[site_key] for label in labels})
    return [label for label in labels if (sites.index(label[site_key]) % 3 == 2) == held_out]


def read_page(directory, file_name, url):
    body = gzip.decompress((directory / "pages" / file_name).read_bytes())
    return Page(Request(normalize_url(url)), body, {"content-type": "text/html; charset=utf-8"})


def score_fields(site, directory, report_error):
    """Yield a verdict for each field of each page but the example."""
    pages = [read_page(directory, page["file"], f"http://127.0.0.1/item/{i}") for i, page in enumerate(site["pages"])]
    try:
        rule = learn_table(
            pages[0], pages[1:], {name: [value] for name, value in site["example"].items()}, Settings()
        ).rule
    except CrawlError as error:
        report_error(site["name"], error)
        yield from ["empty"] * len(site["example"]) * (len(pages) - 1)
        return
    model = RecordRule.model_validate(rule)
    for page, label in zip(pages[1:], site["pages"][1:], strict=True):
        rows = extract_rows(rule, page, Settings()) if model.matches_request(page.request) else []
        is_dropped = not rows or any(rows[-1][name] is None for name, field in model.fields.items() if field.required)
        for name in site["example"]:
            actual, expected = "" if is_dropped else normalize_text(rows[-1][name]), label["values"][name]
            verdict = "right" if actual in (expected or [""]) else "wrong" if actual else "empty"
            if verdict != "right":
                report_error(
                    site["name"], name, rule.get("each", ""), rule["fields"][name], repr(actual[:60]), expected[:1]
                )
            yield verdict


def list_numbered_links(page, label):
    """Return the links that are labelled as page numbers. The labels call none of them the next page."""
    return list_followed_requests({"css": label["selectors"]["PAGE"]}, page) if "PAGE" in label["selectors"] else set()


def score_pagination(label, directory, report_error):
    """Yield the outcomes for one page. A wrong link is both a false positive and a false negative."""
    page = read_page(directory, label["file"], label["url"])
    # A script's link, or one to the page itself, is not a request that a crawl could make.
    expected = {normalize_url(url) for url in label["next_urls"] if url.startswith("http")} - {page.url}
    rule = learn_next_rule(page)
    actual = list_followed_requests(rule, page) if rule else set()
    if actual & expected:
        yield "true positive"
    elif actual and not label["next_urls"] and actual <= list_numbered_links(page, label):
        yield "numbered link"
    elif actual or label["next_urls"]:
        report_error(page.url, rule, actual, label["next_urls"][:1])
        yield from ["false positive"] * bool(actual) + ["false negative"] * bool(label["next_urls"])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=["fields", "pagination"])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--held-out", action="store_true")
    parser.add_argument("--sites", default="")
    parser.add_argument("--errors", action="store_true")
    arguments = parser.parse_args()
    site_key, score = ("name", score_fields) if arguments.task == "fields" else ("site", score_pagination)
    counts, durations = Counter(), []
    for label in read_labels(arguments.directory, site_key, arguments.held_out):
        if re.search(arguments.sites, label[site_key]):
            start = time.process_time()
            counts.update(score(label, arguments.directory, print if arguments.errors else lambda *parts: None))
            durations.append(time.process_time() - start)
    if arguments.task == "fields":
        print(
            *(f"{name} {counts[name] / counts.total():.1%}" for name in ("right", "wrong", "empty")),
            f"n={counts.total()}",
        )
    else:
        doubled, total = 2 * counts["true positive"], counts["true positive"] + counts.total()
        print(f"F1 {doubled / total:.3f}; without numbered links {doubled / (total - counts['numbered link']):.3f}")
        print(dict(counts))
    print(f"{len(durations)} cases; CPU seconds: median {median(durations):.2f}, maximum {max(durations):.2f}")


if __name__ == "__main__":
    main()
