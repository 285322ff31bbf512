from datetime import UTC, datetime

import pytest

from crawl_assets.pipeline.run_planning import get_next_scheduled_time

# Berlin repeats 02:00 to 03:00 from 01:00 UTC on the first day, and skips it at 01:00 UTC on the second.
FALL_BACK, SPRING_FORWARD = (
    datetime(2027, 10, 31, tzinfo=UTC).timestamp(),
    datetime(2027, 3, 28, tzinfo=UTC).timestamp(),
)


@pytest.mark.parametrize(
    ("schedule", "midnight", "expected_times"),
    [
        ("30 2 * * *", FALL_BACK, ["00:30"]),
        ("0 30 2 * * *", FALL_BACK, ["00:30"]),
        ("*/30 2 * * *", FALL_BACK, ["00:00", "00:30"]),
        ("0 */2 * * *", FALL_BACK, ["00:00", "03:00"]),
        ("30 * * * *", FALL_BACK, ["00:30", "01:30", "02:30"]),
        ("30 0-23 * * *", FALL_BACK, ["00:30", "01:30", "02:30"]),
        ("30 2 * * *", SPRING_FORWARD, ["01:00"]),
        ("*/30 2 * * *", SPRING_FORWARD, ["01:00"]),
        ("0 2,3 * * *", SPRING_FORWARD, ["01:00"]),
        ("30 * * * *", SPRING_FORWARD, ["00:30", "01:30", "02:30"]),
    ],
)
def test_schedule_across_daylight_saving_transition(schedule, midnight, expected_times):
    summary = {"schedule": schedule, "timezone": "Europe/Berlin"}
    ticks = set()
    # A run can start at any minute, for example because pages are due.
    for after in range(int(midnight) - 60, int(midnight) + 3 * 3600, 60):
        tick = get_next_scheduled_time(summary, after)
        assert tick > after
        ticks.add(tick)

    times = [f"{datetime.fromtimestamp(tick, UTC):%H:%M}" for tick in sorted(ticks) if tick <= midnight + 3 * 3600]
    assert times == expected_times
