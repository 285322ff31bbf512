import json
import random

import pytest
from babel.numbers import format_currency

from crawl_assets.extract.numbers import parse_number


def convert_value(make_scraper, make_page, value, field, settings=""):
    scraper = make_scraper(f"{{{settings} records: {{t: {{fields: {{f: {{json: v, {field}}}}}}}}}}}")
    [row] = scraper.process_pages(make_page({"v": value}))
    result = json.loads(row["record"])["f"]
    assert row["failures"] is None if result is not None else json.loads(row["failures"]) == {"f": value}
    return result


@pytest.mark.parametrize(
    ("text", "locale", "expected"),
    [
        ("$1,299.00", None, 1299),
        ("1.299,50 €", None, 1299.5),
        ("1\u202f299,50\u00a0€", None, 1299.5),
        ("CHF 1’299.–", None, 1299),
        ("₹1,23,456", None, 123456),
        ("1,234,567", None, 1234567),
        ("12,50", None, 12.5),
        ("0.125", None, 0.125),
        ("Rs.500", None, 500),
        ("$.99", None, 0.99),
        ("-$5.25", None, -5.25),
        ("$-5", None, -5),
        ("−3 °C", None, -3),
        ("SKU-12", None, 12),
        ("In stock (22 available)", None, 22),
        ("80 m²", None, 80),
        ("1e3", None, 1000),
        ("1.234", None, None),
        ("1,234", None, None),
        ("$1,299", None, 1299),
        ("From US$ 24,990/yr", None, 24990),
        ("-£1,299", None, -1299),
        ("1,299 USD", None, 1299),
        ("12,800円", None, 12800),
        ("1.299,- €", None, 1299),
        ("$3.459", None, None),
        ("R$ 5,799", None, None),
        ("1,799 $", None, None),
        ("1,799 €", None, None),
        ("KWD 1,250", None, None),
        ("$1,299", "es_AR", 1.299),
        ("1.234", "de_DE", 1234),
        ("1.234", "en_US", 1.234),
        ("1,234", "de_DE", 1.234),
        ("19.99", "de_DE", 19.99),
        ("1.299,50", "en_US", None),
        ("Was $20, now $15", None, None),
        ("10-20", None, None),
        ("1.2k", None, None),
        ("3 million", None, None),
        ("($5.00)", None, None),
        ("1½", None, None),
        ("1.2.3", None, None),
        ("1e999", None, None),
        ("Call us", None, None),
        (True, None, None),
    ],
)
def test_number_conversion(make_scraper, make_page, text, locale, expected):
    field = f"type: number, locale: {locale}" if locale else "type: number"
    assert convert_value(make_scraper, make_page, text, field) == expected


@pytest.mark.parametrize("locale", ["en_US", "de_DE", "fr_FR", "de_CH", "en_IN", "pt_BR", "sv_SE", "nl_NL", "ja_JP"])
def test_formatted_currency_round_trips(locale):
    rng = random.Random(locale)
    for _ in range(200):
        price = rng.randint(-(10 ** rng.randint(1, 10)), 10 ** rng.randint(1, 10)) / 100
        text = format_currency(price, rng.choice(["EUR", "USD", "CHF"]), locale=locale)
        assert parse_number(text, locale) == parse_number(text, None) == price, text


@pytest.mark.parametrize(
    ("type_name", "value", "expected"),
    [
        ("integer", "12.0", 12),
        ("integer", 12.5, None),
        ("integer", "9007199254740993", 9007199254740993),
        ("integer", 2**63, None),
        ("boolean", "Yes", True),
        ("boolean", 0, False),
        ("boolean", "maybe", None),
        ("text", 12, "12"),
        ("text", {"a": 1}, None),
        ("url", "../a b#c", "http://shop.test/a%20b#c"),
        ("url", "http://[", None),
        ("json", "[1]", "[1]"),
        ("json", [], []),
    ],
)
def test_other_type_conversion(make_scraper, make_page, type_name, value, expected):
    assert convert_value(make_scraper, make_page, value, f"type: {type_name}") == expected


@pytest.mark.parametrize(
    ("text", "locale", "expected"),
    [
        ("2024-02-01", None, "2024-02-01"),
        ("2024-02-01T23:30:00-05:00", None, "2024-02-01"),
        ("20240201", None, "2024-02-01"),
        ("2024/2/1", "en_GB", "2024-02-01"),
        ("01/02/2024", None, None),
        ("01/02/2024 10:00", None, None),
        ("01/02/2024", "en_GB", "2024-02-01"),
        ("01/02/2024", "en_US", "2024-01-02"),
        ("13/02/2024", None, "2024-02-13"),
        ("13/02/2024", "en_US", None),
        ("13/02/24", None, None),
        ("1.2.24", "de_DE", "2024-02-01"),
        ("Thursday, February 1st, 2024", None, "2024-02-01"),
        ("1. März 2024", "de_DE", "2024-03-01"),
        ("2024年2月1日", "ja_JP", "2024-02-01"),
        ("yesterday", None, "2024-03-09"),
        ("vor 2 Tagen", "de_DE", "2024-03-08"),
        ("March 5", None, None),
        ("March 2024", None, None),
        ("Monday", None, None),
        ("2024", None, None),
        ("2024-02-30", None, None),
        ("2024-13-01", None, None),
        ("01 02 2024", None, None),
        ("5 days", None, None),
        ("10:30", None, None),
        ("soon", None, None),
    ],
)
def test_date_conversion(make_scraper, make_page, text, locale, expected):
    assert (
        convert_value(make_scraper, make_page, text, "type: date", f"locale: {locale}," if locale else "") == expected
    )


@pytest.mark.parametrize(
    ("value", "field", "expected"),
    [
        ("2024-01-02 10:00", "", "2024-01-02T16:00:00Z"),
        ("2024-07-02 10:00", "", "2024-07-02T15:00:00Z"),
        ("2024-01-02T10:00:00+01:00", "", "2024-01-02T09:00:00Z"),
        ("Tue, 02 Jan 2024 10:00:00 GMT", "", "2024-01-02T10:00:00Z"),
        ("Jan 2, 2024 10am CST", "", "2024-01-02T16:00:00Z"),
        ("Jan 2, 2024 10am IST", "", None),
        ("02.01.2024, 10:00 Uhr", "locale: de_DE", "2024-01-02T16:00:00Z"),
        ("2024-01-02T10:00:00Z", "", "2024-01-02T10:00:00Z"),
        ("2024-02-30T10:00:00Z", "", None),
        ("Posted on July 2, 2024 at 10am ET", "", "2024-07-02T14:00:00Z"),
        ("2024-11-03 01:30", "", None),
        # Daylight saving time started four hours before the fetch.
        ("6 hours ago", "", "2024-03-10T06:00:00Z"),
        ("today 18:00", "", "2024-03-10T23:00:00Z"),
        (1704189600, "", "2024-01-02T10:00:00Z"),
        ("1704189600500", "", "2024-01-02T10:00:00.500000Z"),
        (86400, "", None),
        (86400, "format: epoch", "1970-01-02T00:00:00Z"),
        (1000, "format: epoch_ms", "1970-01-01T00:00:01Z"),
        (1e30, "format: epoch", None),
        ("02|01|2024", "format: '%d|%m|%Y'", "2024-01-02T06:00:00Z"),
        ("Jan 2, 2024", "format: '%d|%m|%Y'", None),
        ("2 févr. 2024", "format: '%d %b %Y', locale: fr", "2024-02-02T06:00:00Z"),
    ],
)
def test_datetime_conversion(make_scraper, make_page, value, field, expected):
    assert (
        convert_value(make_scraper, make_page, value, f"type: datetime, {field}", "timezone: America/Chicago,")
        == expected
    )


@pytest.mark.parametrize("type_name", ["integer", "number", "boolean", "date", "datetime", "url", "markdown"])
def test_random_text_never_raises(make_scraper, make_page, type_name):
    rng = random.Random(type_name)
    tokens = [*"0129-+.,:/ eTZ<>%\x00²٣", "2024", "0000", "9999", "May", "ago", "years", " CST", "pm", "today", "UTC"]
    texts = ["".join(rng.choices(tokens, k=rng.randint(1, 9))) + "1" * rng.randint(0, 1) for _ in range(300)]
    scraper = make_scraper(f"records: {{t: {{fields: {{f: {{json: v, many: true, type: {type_name}}}}}}}}}")
    assert len(scraper.extract_typed({"v": texts})[0]["f"]) == sum(1 for text in texts if text.strip())
