from datetime import UTC, datetime

import pytest

from crawl_assets.extract.dates import DateParser

FETCHED_AT = datetime(2027, 3, 10, 12, tzinfo=UTC)


def parse_or_none(method_name, text, locale=None, timezone="UTC"):
    try:
        return getattr(DateParser(locale=locale, timezone=timezone, pattern=None), method_name)(text, FETCHED_AT)
    except ValueError:
        return None


@pytest.mark.parametrize(
    "text",
    [
        "8 April 2027 09:30–11:00",
        "8 April 2027 22:00-00:00",
        "April 8, 2027 7pm - 9pm",
        "2027-04-08 09:00-11:00",
        "2027-04-08 09-11",
        "2027/04/08 14:00-16:00 CEST",
        "2027-04-08,09:00-11:00",
        "8 April 2027 10h00-12h00",
    ],
)
def test_time_range_has_date_but_no_datetime(text):
    assert parse_or_none("parse_datetime", text) is None
    assert parse_or_none("parse_date", text, timezone="America/Chicago") == "2027-04-08"


@pytest.mark.parametrize(
    ("text", "settings", "expected_time"),
    [
        ("2027-01-08 10:00:00-05:00", {}, "15:00"),
        ("8 January 2027 10:00 -05:00", {}, "15:00"),
        ("8 January 2027 10:00 GMT-5", {}, "15:00"),
        ("8 January 2027 10:00 PST", {}, "18:00"),
        ("8 January 2027 10:00 SGT", {}, "02:00"),
        ("8 January 2027 10:00 CET", {"timezone": "America/Chicago"}, "09:00"),
        ("Fri Jan 8 10:00:00 pst 2027", {"timezone": "Asia/Manila"}, "02:00"),
        ("8 January 2027 10:00 PST", {"locale": "en_PH"}, "02:00"),
        ("8 January 2027 10:00 CST", {"timezone": "Asia/Shanghai"}, "02:00"),
        ("8 January 2027 10:00 IST", {"locale": "en_IN"}, "04:30"),
        ("8 July 2027 10:00 CDT", {"timezone": "America/Havana"}, "14:00"),
        ("8 July 2027 10:00 BST", {"timezone": "Europe/London"}, "09:00"),
        ("7 November 2027 01:30 EST", {"timezone": "America/New_York"}, "06:30"),
        ("8 January 2027 10:00 PST", {"timezone": "Asia/Karachi"}, None),
        ("8 July 2027 10:00 EST", {"timezone": "America/New_York"}, None),
        ("8 July 2027 10:00 BST", {"timezone": "Asia/Dhaka"}, None),
        ("8 January 2027 10:00 CST", {}, None),
        ("8 January 2027 10:00 IST", {}, None),
    ],
)
def test_zone_is_resolved_for_site(text, settings, expected_time):
    parsed = parse_or_none("parse_datetime", text, **settings)
    assert (parsed and parsed[11:16]) == expected_time


@pytest.mark.parametrize(
    ("text", "locale", "expected"),
    [
        ("29 กุมภาพันธ์ พ.ศ. 2567", "th_TH", "2024-02-29"),
        ("8 มี.ค. 2570", "th_TH", "2027-03-08"),
        ("๘/๔/๒๕๗๐", "th_TH", "2027-04-08"),
        ("8/4/2027", "th_TH", "2027-04-08"),
        ("8/4/70", "th_TH", None),
        ("2570-04-08", None, None),
        ("۱۴۰۵/۱۲/۱۴", "fa_IR", None),
        ("1448-09-26", "ar_SA", None),
        ("26/09/1448", None, None),
        ("2083-11-21", "ne_NP", None),
        ("H31.3.5", "ja_JP", None),
        ("民國116年4月8日", "zh_TW", None),
        ("٨\u200f/٤\u200f/٢٠٢٧", "ar_EG", "2027-04-08"),
        ("２０２７年４月８日", "ja_JP", "2027-04-08"),
        ("29 May 1453", None, "1453-05-29"),
        ("9999-12-31", None, "9999-12-31"),
        ("8 April 2027 10:00 IST", None, "2027-04-08"),
        ("5-7 April 2027", None, None),
        ("5th-7th April 2027", None, None),
        ("2-3 days ago", None, None),
        ("March 5 at 10", None, None),
        ("5. März um 10", "de_DE", None),
        ("Fri, 05 Jul 24 10:24:00 +0000", None, "2024-07-05"),
        ("12/05/65", "en_US", None),
        ("12/05/30", "en_US", "2030-12-05"),
    ],
)
def test_date_is_gregorian_or_null(text, locale, expected):
    assert parse_or_none("parse_date", text, locale) == expected
