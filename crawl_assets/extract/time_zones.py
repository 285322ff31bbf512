"""Resolves time zone abbreviations with the zone database. Many have several meanings, such as CST and IST."""

from collections import Counter
from datetime import datetime, timedelta, timezone
from functools import cache
from zoneinfo import ZoneInfo

# These observe daylight saving time, but dateparser treats them as fixed offsets.
_US_ZONES = {"ET": "America/New_York", "CT": "America/Chicago", "MT": "America/Denver", "PT": "America/Los_Angeles"}
# The zone database has one meaning for each, since it writes Arabia's and Bangladesh's zones as numbers.
_UNLISTED_HOMONYMS = ("AST", "BST")


def resolve_abbreviation(parsed: datetime, site_zone: ZoneInfo, locale: str | None) -> datetime:
    """Return `parsed` with the offset that the name of its zone has for the site. Raise ValueError if ambiguous."""
    name, local_time = (parsed.tzname() or "").upper(), parsed.replace(tzinfo=None)
    if not name.isalpha() or name in ("UTC", "GMT", "UT", "Z"):
        return parsed
    if name in _US_ZONES:
        return local_time.replace(tzinfo=ZoneInfo(_US_ZONES[name]))
    year = parsed.year
    if offset_counts := _count_offsets((site_zone.key,), year).get(name):
        # Writers often keep the winter name in summer, so a name that is not in effect has two readings.
        if name not in (str(site_zone.tzname(local_time.replace(fold=fold))).upper() for fold in (0, 1)):
            raise ValueError(f"{name} is not in effect in {site_zone.key} on that date")
    else:
        offset_counts = _count_offsets(_list_zones(locale), year).get(name) if locale else None
    if offset_counts and len(offset_counts) == 1:
        return local_time.replace(tzinfo=timezone(next(iter(offset_counts))))
    offset = _find_dominant_offset(_count_offsets(_list_zones(None), year).get(name), parsed.utcoffset())
    # Pakistan Standard Time is PKT in the zone database, but often PST on pages.
    is_site_homonym = name in _list_initials(site_zone.key) and offset != site_zone.utcoffset(local_time)
    if offset is None or is_site_homonym or name in _UNLISTED_HOMONYMS:
        raise ValueError(f"ambiguous time zone abbreviation {name}; set `timezone`")
    return local_time.replace(tzinfo=timezone(offset))


def _find_dominant_offset(offset_counts: Counter[timedelta] | None, default: timedelta | None) -> timedelta | None:
    """Return the offset of all zones but one at most: PST is Manila's only where the site's settings say so."""
    if not offset_counts:
        return default
    [(offset, count)] = offset_counts.most_common(1)
    return offset if offset_counts.total() - count <= (count > 1) else None


@cache
def _count_offsets(zone_names: tuple[str, ...], year: int) -> dict[str, Counter[timedelta]]:
    """Return, by abbreviation, how many of the zones use it for each offset in `year`."""
    counts: dict[str, Counter[timedelta]] = {}
    for zone in map(ZoneInfo, zone_names):
        seasons = (datetime(year, month, 15, tzinfo=zone) for month in (1, 7))
        for name, offset in {(season.tzname(), season.utcoffset()) for season in seasons}:
            if name and offset is not None:
                counts.setdefault(name.upper(), Counter())[offset] += 1
    return counts


@cache
def _list_zones(locale: str | None) -> tuple[str, ...]:
    """Return the zones of the locale's territory, or all zones without a locale."""
    from babel import Locale
    from babel.core import get_global

    zones_by_territory = get_global("territory_zones")
    if locale:
        return tuple(zones_by_territory.get(Locale.parse(locale).territory or "", ()))
    return tuple(zone for territory, zones in zones_by_territory.items() if territory.isalpha() for zone in zones)


@cache
def _list_initials(zone_name: str) -> set[str]:
    """Return the initials of the zone's English names in CLDR."""
    from babel import Locale
    from babel.core import get_global

    names = Locale("en").meta_zones.get(get_global("meta_zones").get(zone_name), {}).get("long", {})
    return {"".join(word[0] for word in name.split()) for name in names.values()}
