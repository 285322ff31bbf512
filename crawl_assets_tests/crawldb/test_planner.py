import numpy as np
import pytest

from crawl_assets.crawldb.change_rate import ChangeStatistics, record_revisit
from crawl_assets.crawldb.recrawl_planner import compute_freshness, compute_revisit_value, get_url_group, plan_revisits

HOUR = 3600.0
DAY = 24 * HOUR


def build_plan(pages, min_interval=HOUR, max_interval=30 * DAY, **options):
    count = len(pages)
    bounds = np.full(count, min_interval), np.full(count, max_interval)
    return plan_revisits(np.array(pages), np.zeros(count, int), *bounds, **options)


def build_statistics(elapsed, changes, new_links=False):
    statistics = ChangeStatistics()
    for changed in changes:
        statistics = record_revisit(statistics, elapsed, changed, changed and new_links)
    return statistics


def generate_pages(seed, count=200, unit=DAY):
    random = np.random.default_rng(seed)
    pages = []
    for probability in random.random(count) ** 2:
        statistics = ChangeStatistics()
        for _ in range(random.integers(30)):
            statistics = record_revisit(
                statistics, unit * random.lognormal(0, 1.5), random.random() < probability, random.random() < 0.02
            )
        pages.append(statistics)
    return pages


def simulate_crawl(change_times, span, min_interval, max_interval):
    """Return each page's fetch times from a cold start, replanning after every fetch."""
    pages = [ChangeStatistics()] * len(change_times)
    fetch_times = [[0.0] for _ in pages]
    now = 0.0
    while True:
        due = build_plan(pages, min_interval, max_interval).interval + [times[-1] for times in fetch_times]
        row = due.argmin()
        now, last = max(now, due[row]), fetch_times[row][-1]
        if now > span:
            return [np.array(times) for times in fetch_times]
        pages[row] = record_revisit(
            pages[row], now - last, any(last < time <= now for time in change_times[row]), False
        )
        fetch_times[row].append(now)


def test_fast_page_is_fetched_more_often_than_static_page():
    fast, static = simulate_crawl([np.arange(1, 60, 3), []], 60, 2.0, 60.0)
    assert len(fast) >= 3 * len(static)


@pytest.mark.parametrize("max_interval", [DAY, 30 * DAY])
def test_hourly_changes_cause_several_fetches_per_day(max_interval):
    changes = np.random.default_rng(0).uniform(0, 10 * DAY, 60)
    fetch_times, _ = simulate_crawl([changes, []], 10 * DAY, HOUR, max_interval)
    assert 30 <= len(fetch_times) <= 120


@pytest.mark.parametrize(
    ("min_interval", "max_interval"), [(2.0, 60.0), (HOUR, DAY), (HOUR, 30 * DAY), (1.0, 30 * DAY)]
)
def test_static_page_reaches_max_interval(min_interval, max_interval):
    (fetch_times,) = simulate_crawl([[]], 13 * max_interval, min_interval, max_interval)
    assert fetch_times[-1] - fetch_times[-2] == pytest.approx(max_interval)


def test_weekly_page_is_fetched_soon_after_each_change():
    changes = np.arange(2.3, 210, 7) * DAY
    (fetch_times,) = simulate_crawl([changes], 210 * DAY, HOUR, 30 * DAY)
    last_changes = changes[-10:]
    assert np.mean(fetch_times[np.searchsorted(fetch_times, last_changes)] - last_changes) < 6 * HOUR
    assert np.sum(fetch_times > 140 * DAY) < 50


def test_periodic_schedule_ends_when_changes_stop():
    (fetch_times,) = simulate_crawl([np.arange(2.3, 140, 7) * DAY], 210 * DAY, HOUR, 30 * DAY)
    assert np.sum(fetch_times > 150 * DAY) < 30


@pytest.mark.parametrize("budget", [None, 0.0, 1.0, 500.0, 1e12])
def test_intervals_stay_within_bounds(budget):
    random = np.random.default_rng(2)
    min_interval = random.choice([0, 2, HOUR, DAY], 200)
    max_interval = min_interval + random.choice([0, 60, 30 * DAY], 200)
    weights = random.choice([0, 1, 1000], 200)
    interval, rate = plan_revisits(
        np.array(generate_pages(2)), np.arange(200) % 7, min_interval, max_interval, weights, budget
    )
    assert np.all((min_interval <= interval) & (interval <= max_interval))
    assert np.all(np.isfinite(rate) & (rate > 0))


@pytest.mark.parametrize("budget", [20, 200, 2000])
def test_plan_uses_budget_without_exceeding_it(budget):
    assert 0.97 * budget <= np.sum(DAY / build_plan(generate_pages(3), budget=budget).interval) <= budget


def test_max_interval_overrides_budget():
    assert np.all(build_plan(generate_pages(4), max_interval=DAY, budget=5).interval == DAY)


def test_plan_is_fresher_than_uniform_or_proportional():
    pages = [statistics._replace(link_yield=0.0) for statistics in generate_pages(5)]
    interval, rate = build_plan(pages, budget=50)
    equal, proportional = np.full(200, 4 * DAY), rate.sum() / rate * DAY / 50
    assert compute_freshness(rate, interval).mean() > compute_freshness(rate, equal).mean()
    assert compute_freshness(rate, interval).mean() > compute_freshness(rate, proportional).mean()


@pytest.mark.parametrize("budget", [None, 100])
def test_plan_is_scale_invariant(budget):
    days = build_plan(generate_pages(6), budget=budget)
    seconds = build_plan(generate_pages(6, unit=24.0), 1.0, 720.0, budget=budget and budget * HOUR)
    assert seconds.interval * HOUR == pytest.approx(days.interval, rel=0.03)


@pytest.mark.parametrize("budget", [None, 2])
def test_weight_and_new_links_shorten_interval(budget):
    changes = [True, False, False, True, True, False, False, False, False, True]
    pages = [
        build_statistics(DAY, changes),
        build_statistics(DAY, changes),
        build_statistics(DAY, changes, new_links=True),
    ]
    plain, weighted, linking = build_plan(pages, weights=np.array([1.0, 4.0, 1.0]), budget=budget).interval
    assert max(weighted, linking) < 0.7 * plain


def test_tight_budget_deprioritizes_volatile_page_without_links():
    pages = [
        build_statistics(HOUR, [True] * 20),
        build_statistics(HOUR, [True] * 20, True),
        build_statistics(5 * DAY, [True, False, False] * 2),
    ]
    volatile, linking, stable = build_plan(pages, budget=8).interval
    assert linking < stable < volatile


def test_empty_site_has_empty_plan():
    assert build_plan([], budget=10).interval.shape == (0,)


def test_revisit_value_grows_with_age_to_upper_bound():
    values = compute_revisit_value(np.full(4, 0.1), np.array([0, 1, 10, 1e6]), np.full(4, 2.0))
    assert values == pytest.approx([0, 0.0936, 5.285, 20], rel=1e-3)
    assert compute_revisit_value(np.zeros(1), np.ones(1)) == 0


def test_compute_freshness():
    assert compute_freshness(np.array([0, 1, 1, 100.0]), np.array([5, 0, 1, 1.0])) == pytest.approx(
        [1, 1, 0.632, 0.01], 1e-3
    )


@pytest.mark.parametrize(
    ("one", "other", "is_same_group"),
    [
        ("a.example/product/kettle", "a.example/product/toaster/", True),
        ("a.example/books/emma_12/index.html", "a.example/books/ulysses_7/index.html", True),
        ("a.example/2025/01/hello", "a.example/2026/12/goodbye", True),
        ("a.example/item.php?id=1", "a.example/item.php?id=2&ref=/a/b", True),
        ("a.example/about", "a.example/contact", True),
        ("a.example/item.php?id=1", "a.example/list.php?id=1", False),
        ("a.example/en/product/1", "a.example/en/category/1", False),
        ("a.example/", "a.example/about", False),
        ("a.example/", "b.example/", False),
        ("a1.example/x/y", "a2.example/x/y", False),
    ],
)
@pytest.mark.parametrize("scheme", ["http://", "https://"])
def test_get_url_group(scheme, one, other, is_same_group):
    assert (get_url_group(scheme + one) == get_url_group(scheme + other)) is is_same_group
