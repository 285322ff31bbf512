import numpy as np
import pytest

from crawl_assets.crawldb.change_rate import ChangeStatistics, ChangeStatisticsTable, estimate_rates, record_revisit


def record_revisits(revisits, statistics=None):
    statistics = statistics or ChangeStatistics()
    for elapsed, changed in revisits:
        statistics = record_revisit(statistics, elapsed, changed, False)
    return statistics


def generate_poisson_revisits(random, rate, count):
    return [(elapsed, random.random() > np.exp(-rate * elapsed)) for elapsed in random.uniform(0.2, 1.8, count)]


def get_rates(pages, groups=None, default_rate=0.1):
    groups = np.zeros(len(pages), int) if groups is None else np.array(groups)
    return estimate_rates(ChangeStatisticsTable.from_rows(np.array(pages)), groups, np.full(len(pages), default_rate))


@pytest.mark.parametrize("rate", [0.05, 0.3, 1.0])
def test_poisson_rate_is_recovered_from_irregular_revisits(rate):
    random = np.random.default_rng(1)
    pages = [record_revisits(generate_poisson_revisits(random, rate, 200)) for _ in range(60)]
    assert np.median(get_rates(pages)) == pytest.approx(rate, rel=0.25)


def test_always_changed_page_rate_exceeds_fetch_rate():
    assert 1 < get_rates([record_revisits([(1.0, True)] * 30)])[0] < 10


def test_rate_increase_is_detected_within_few_revisits():
    static = record_revisits([(30.0, False)] * 50)
    before, after = get_rates([static, record_revisits([(1.0, True)] * 3, static)])
    assert before < 0.001
    assert after > 0.2


def test_old_changes_decay():
    volatile = record_revisits([(1.0, True)] * 1000)
    assert get_rates([record_revisits([(1.0, False)] * 400, volatile)])[0] < 0.01


@pytest.mark.parametrize("groups", [[0, 1, 2], [-7, 2**62, 40]])
def test_new_page_uses_group_then_site_prior(groups):
    fast, slow, other = groups
    pages = (
        [record_revisits([(1.0, True)] * 10)] * 20
        + [record_revisits([(10.0, False)] * 10)] * 20
        + [ChangeStatistics()] * 3
    )
    estimates = get_rates(pages, [fast] * 20 + [slow] * 20 + [fast, other, slow])
    like_fast, like_site, like_slow = estimates[-3:]
    assert like_fast == pytest.approx(estimates[0], rel=0.3)
    assert like_fast > 2 * like_site > 20 * like_slow


def test_site_without_revisits_uses_default_rate():
    assert get_rates([ChangeStatistics()] * 3, default_rate=0.25) == pytest.approx(0.25)


def test_period_is_estimated():
    statistics = record_revisits([(1.0, day % 7 == 0) for day in range(100)])
    assert statistics.period == pytest.approx(7, rel=0.02)
    assert statistics.regularity > 0.95


def test_always_changed_page_is_not_periodic():
    assert record_revisits([(1.0, True)] * 100).regularity < 0.9


def test_new_links_count_as_change():
    assert record_revisit(ChangeStatistics(), 5.0, False, True) == record_revisit(ChangeStatistics(), 5.0, True, True)


@pytest.mark.parametrize("elapsed", [0.0, -5.0])
def test_nonpositive_interval_is_ignored(elapsed):
    statistics = record_revisits([(1.0, True), (2.0, False)])
    assert record_revisit(statistics, elapsed, True, True) == statistics
