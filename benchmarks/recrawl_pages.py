"""The pages that the recrawl benchmark replays: real change histories and a synthetic mix."""

import json
import zlib
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import numpy as np

HOUR = 3600.0
DAY = 24 * HOUR
SPAN = 730 * DAY
HISTORIES_PATH = Path(__file__).resolve().parents[2] / "shared/data/changes/histories.jsonl"


class ChangeHistory(NamedTuple):
    """Times are seconds from the start of the replay."""

    url: str
    discovered_at: float
    changes: list[float]


def load_real_pages(half: int, path: Path = HISTORIES_PATH) -> list[ChangeHistory]:
    """The last two years of the Open Terms Archive sample (ODC-By 1.0, Open Terms Archive contributors)."""
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    start = max(time for row in rows for time, _, _ in row["events"]) - SPAN
    random = np.random.default_rng(0)
    pages = []
    for row in rows:
        service, _, document = row["page"].partition("/")
        host = zlib.crc32(service.encode())
        # The tracker polls at fixed hours. A random offset keeps a daily crawl from synchronizing with them.
        discovered_at = max(row["events"][0][0] - start, 0) + random.uniform(0, DAY)
        changes = [time - start for time, kind, _ in row["events"] if kind == "change" and time - start > discovered_at]
        # A service's pages change together, so they stay in one half.
        if host % 2 == half and discovered_at < SPAN:
            pages.append(ChangeHistory(f"https://s{host}.example/{quote(document)}", discovered_at, changes))
    return pages


def generate_synthetic_pages(half: int, page_count: int = 1000) -> list[ChangeHistory]:
    """30% static, 50% Poisson, 10% bursty, 10% weekly. 20% are discovered later. URLs do not reveal the type."""
    random = np.random.default_rng(half)
    generators = [_generate_static] * 3 + [_generate_poisson] * 5 + [_generate_bursty, _generate_weekly]
    pages = []
    for number in range(page_count):
        discovered_at = random.uniform(0, SPAN if random.random() < 0.2 else DAY)
        changes = sorted(float(time) for time in generators[number % 10](random) if discovered_at < time < SPAN)
        section = random.choice(["news", "shop", "docs", "blog", "help"])
        pages.append(ChangeHistory(f"https://site.example/{section}/{number}", discovered_at, changes))
    return pages


def _generate_static(random: np.random.Generator) -> list[float]:
    return []


def _generate_poisson(random: np.random.Generator) -> list[float]:
    """Log-uniform, from 4 a day to 1 in 1,000 days."""
    rate = np.exp(random.uniform(np.log(1 / 1000), np.log(4))) / DAY
    return list(random.uniform(0, SPAN, random.poisson(rate * SPAN)))


def _generate_bursty(random: np.random.Generator) -> list[float]:
    """Quiet for 60 days on average, then 2 changes a day for 5 days on average."""
    changes: list[float] = []
    time = random.exponential(60 * DAY)
    while time < SPAN:
        length = random.exponential(5 * DAY)
        changes.extend(random.uniform(time, time + length, random.poisson(2 * length / DAY)))
        time += length + random.exponential(60 * DAY)
    return changes


def _generate_weekly(random: np.random.Generator) -> list[float]:
    """At a fixed time of the week, with a standard deviation of one hour."""
    times = np.arange(random.uniform(0, 7 * DAY), SPAN, 7 * DAY)
    return list(times + random.normal(0, HOUR, len(times)))
