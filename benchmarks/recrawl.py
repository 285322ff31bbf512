"""Staleness against fetches for the planner and three baselines, and the time to plan a million URLs.

See docs/recrawl-benchmark.md. Needs matplotlib.
"""

import argparse
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter
from recrawl_pages import DAY, HISTORIES_PATH, HOUR, ChangeHistory, generate_synthetic_pages, load_real_pages
from recrawl_replay import (
    ReplayScore,
    generate_daily_delays,
    generate_nutch_delays,
    generate_stormcrawler_delays,
    replay_planner,
    replay_policy,
)

from crawl_assets.crawldb.change_rate import ChangeStatistics, record_revisit
from crawl_assets.crawldb.recrawl_planner import get_url_group, plan_revisits

BASELINES = {
    "daily": generate_daily_delays,
    "StormCrawler": generate_stormcrawler_delays,
    "Nutch": generate_nutch_delays,
}
BUDGETS = np.geomspace(0.04, 1, 12).tolist()
TUNING_HALF, HELD_OUT_HALF = 0, 1


class ReplayResult(NamedTuple):
    title: str
    curve: list[ReplayScore]
    default: ReplayScore
    baselines: dict[str, ReplayScore]


def replay_policies(title: str, pages: list[ChangeHistory]) -> ReplayResult:
    return ReplayResult(
        f"{title} ({len(pages):,} pages)",
        [replay_planner(pages, budget) for budget in BUDGETS],
        replay_planner(pages, None),
        {name: replay_policy(pages, rule) for name, rule in BASELINES.items()},
    )


def interpolate_fetches(curve: list[ReplayScore], staleness: float) -> float:
    """Interpolate on log scales. Return NaN if `staleness` is outside the range of `curve`."""
    fetches, stale = np.log(sorted(curve, key=lambda score: score.staleness)).T
    return float(np.exp(np.interp(np.log(staleness), stale, fetches, left=np.nan, right=np.nan)))


def print_result(result: ReplayResult) -> None:
    print(f"\n{result.title}\n{'':24}{'stale':>8}{'fetches':>9}{'planner':>9}{'ratio':>7}")
    for name, score in result.baselines.items():
        planner_fetches = interpolate_fetches(result.curve, score.staleness)
        comparison = (
            "  off the curve"
            if np.isnan(planner_fetches)
            else f"{planner_fetches:9.3f}{score.fetches / planner_fetches:7.2f}"
        )
        print(f"{name:24}{score.staleness:8.2%}{score.fetches:9.3f}{comparison}")
    print(f"{'planner, no budget':24}{result.default.staleness:8.2%}{result.default.fetches:9.3f}")


def plot_results(results: list[ReplayResult], path: Path) -> None:
    figure = Figure(figsize=(10, 4), layout="constrained")
    for axes, result in zip(figure.subplots(1, len(results), squeeze=False)[0], results, strict=True):
        axes.loglog(*zip(*result.curve, strict=True), ".-", color="C0", label="planner, by budget")
        axes.plot(*result.default, "o", color="C0", markerfacecolor="white", label="planner, no budget")
        for name, score in result.baselines.items():
            axes.plot(*score, "s", color="C3")
            axes.annotate(name, score, xytext=(6, 4), textcoords="offset points")
            axes.hlines(score.staleness, interpolate_fetches(result.curve, score.staleness), score.fetches, "C3", ":")
        axes.set(title=result.title, xlabel="fetches per page and day", ylabel="share of time stale", xlim=(0.015, 2))
        for axis, label in (axes.xaxis, lambda x, _: f"{x:g}"), (axes.yaxis, lambda y, _: f"{100 * y:g}%"):
            axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axis.set_major_formatter(FuncFormatter(label))
            axis.set_minor_formatter(NullFormatter())
        axes.margins(y=0.1)
        axes.grid(alpha=0.25)
        axes.legend(loc="lower left")
    figure.savefig(path, dpi=90)


def measure_planning(url_count: int = 1_000_000) -> None:
    random = np.random.default_rng(0)
    shapes = ["product/item-{}", "catalogue/book_{}/index.html", "list?page={}", "blog/2026/05/post-{}/"]
    urls = [f"https://shop.example/{shapes[number % 4].format(number)}" for number in range(url_count)]
    samples = [ChangeStatistics()] * 1000
    for _ in range(20):
        samples = [
            record_revisit(sample, DAY, random.random() < row / 1000, False) for row, sample in enumerate(samples)
        ]
    statistics = np.array(samples)[random.integers(len(samples), size=url_count)]

    print(f"\nCPU seconds for {url_count:,} URLs")
    start = time.process_time()
    numbers: dict[str, int] = {}
    groups = np.array([numbers.setdefault(get_url_group(url), len(numbers)) for url in urls])
    print(f"{'grouping':24}{time.process_time() - start:8.2f}")
    for name, budget in ("planning, no budget", None), ("planning, with a budget", url_count / 3):
        start = time.process_time()
        plan_revisits(
            statistics, groups, np.full(url_count, HOUR), np.full(url_count, 30 * DAY), np.ones(url_count), budget
        )
        print(f"{name:24}{time.process_time() - start:8.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--histories", type=Path, default=HISTORIES_PATH, help="the real change histories")
    parser.add_argument("--tuning", action="store_true", help="replay the half that the constants were tuned on")
    parser.add_argument("--plot", type=Path, help="where to write the plot")
    options = parser.parse_args()

    half = TUNING_HALF if options.tuning else HELD_OUT_HALF
    results = []
    if options.histories.exists():
        results.append(replay_policies("Real histories", load_real_pages(half, options.histories)))
    else:
        print(f"No real histories at {options.histories}: replaying only the synthetic mix.")
    results.append(replay_policies("Synthetic mix", generate_synthetic_pages(half)))
    for result in results:
        print_result(result)
    if options.plot:
        plot_results(results, options.plot)
    measure_planning()


if __name__ == "__main__":
    main()
