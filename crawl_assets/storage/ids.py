"""Ids of fetches and changes. An id starts with its day as YYMMDD, so it also identifies the row's partition."""

from datetime import UTC, date, datetime

_IDS_PER_DAY = 10**9  # An id has 15 digits, which JSON, floats and spreadsheets represent exactly.


def get_first_id(day: date) -> int:
    return (int(day.strftime("%Y%m%d")) - 20_000_000) * _IDS_PER_DAY + 1


def get_next_id(last_id: int, day: date) -> int:
    return max(last_id + 1, get_first_id(day))


def get_id_day(row_id: int) -> date:
    return date.fromisoformat(str(row_id // _IDS_PER_DAY + 20_000_000))


def get_utc_day(timestamp: float) -> date:
    return datetime.fromtimestamp(timestamp, UTC).date()
