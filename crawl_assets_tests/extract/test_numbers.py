import json
import random
from decimal import Decimal

import pytest
from babel import Locale, localedata
from babel.numbers import format_compact_currency, format_compact_decimal, format_currency, format_decimal

from crawl_assets.extract.number_vocabulary import VOCABULARY_PATH, build_shared_vocabulary
from crawl_assets.extract.numbers import parse_number

# fmt: off
VALID_TEXTS = {
    "Price: $19.99 each": 19.99, "12 reviews": 12, "5 m": 5, "From £20": 20, "$5 a month": 5, "£30,000 p.a.": 30000,
    "45 min": 45, "3 miles": 3, "5 mi": 5, "250 ml": 250, "12 millimetres": 12, "500g": 500, "16GB": 16, "5 km": 5,
    "Reviews (12)": 12, "(4.5)": 4.5, "(12 left)": 12, "$5.00 (net)": 5, "Tea - $5": 5, "5-star": 5, "100+ sold": 100,
    "Rs. 500/-": 500, "S/.500": 500, "रु.500": 500, "12 US $": 12, "99 zł": 99, "20 € pro Tag": 20, "15%": 15,
    "-kr 6,50": -6.5, "kr -6,50": -6.5, "kr-6,50": -6.5, "− 5,00 €": -5, "−R$ 7,25": -7.25, "–20%": -20,
    "(save $5)": 5, "\u200e-\u200e5 ₪": -5, "－５００円": -500, "▲ 1.2%": 1.2, "F-150": 150,
    "١٬٢٣٤": 1234, "١٫٢٣٤": 1.234, "۱۲٬۵۰۰ تومان": 12500, "१,२३,४५६": 123456, "１２，８００円": 12800,
    "1\u200b2\u00ad3": 123, "$19⁹⁹": 19.99, "1.299⁹⁵ €": 1299.95, "1 299⁹⁵ €": 1299.95,
    "19,99 CA $": 19.99, "85m²": 85, "€5 m²": 5, "Large (+£5.00)": 5, "£1.20p": 1.2, "1080p": 1080, "5pcs": 5,
}
AMBIGUOUS_TEXTS = [
    "£1.2m", "£1.2 m", "5 m EUR", "1.2m views", "$5MM", "$3 bln", "2 Mio. €", "1,5 млн ₽", "3 миллионов", "1,2 mln zł",
    "R$ 1,2 mi", "Rp 5 jt", "₹5 Cr", "₹12.5L", "5 lakhs", "45 k€", "12 MSEK", "30 tkr", "1.2万人", "5百", "1.2ล้านบาท",
    "3 مليون", "2 dozen", "elfu 5", "1,5 лям ₽", "10+ million", "$(1,234.50)", "(1,234.50)", "(5,00 €)", "(USD 5)",
    "(1,234) €", "5,00-", "5,00- €", "- 5,00 €", "Balance: - 5", "▼ 1.2%", "▲500円", "minus 5", "TOP-10", "10⁶", "10⁻³",
    "19⁹⁹", "-Fr. 5.50", "$19.99¹", "12 Tsd.", "50к", "75p", "99¢", "50 cents",
]
# fmt: on


def parse_or_none(text, locale=None):
    try:
        return parse_number(text, locale)
    except ValueError:
        return None


def test_text_beside_number_is_interpreted():
    assert {text: parse_or_none(text) for text in VALID_TEXTS} == VALID_TEXTS


def test_text_that_may_change_value_gives_null():
    assert {text: parse_or_none(text) for text in AMBIGUOUS_TEXTS} == dict.fromkeys(AMBIGUOUS_TEXTS)


@pytest.mark.parametrize("locale", ["en_US", "en_GB", "de_DE", "fr_FR", "es_ES"])
def test_unit_is_no_magnitude_under_locale(locale):
    assert [parse_number(text, locale) for text in ("5 m", "5 min", "5 kg")] == [5, 5, 5]


def test_every_cldr_locale_reads_back_right_or_null():
    rng, wrong_values, null_count, plain_count = random.Random(0), [], 0, 0
    for name in localedata.locale_identifiers():
        locale = Locale.parse(name)
        amount = Decimal(rng.choice([1, -1]) * rng.randint(1, 10 ** rng.randint(2, 10))) / 100
        large_number = rng.choice([12, 35, 250]) * 10 ** rng.randint(2, 11)
        options = {"locale": locale, "numbering_system": rng.choice(["latn", "default"])}
        currency = rng.choice(["USD", "EUR", *locale.currency_symbols])
        currency_options = {"currency_digits": False, **options}
        plain_texts = [format_decimal(amount, **options), format_currency(amount, currency, **currency_options)]
        accounting_text = format_currency(amount, currency, format_type="accounting", **currency_options)
        compact_texts = [
            format_compact_decimal(large_number, format_type="short", fraction_digits=2, **options),
            format_compact_decimal(large_number, format_type="long", fraction_digits=2, **options),
            format_compact_currency(large_number, currency, fraction_digits=2, **options),
        ]
        cases = [(text, float(amount), hint) for text in (*plain_texts, accounting_text) for hint in (name, None)]
        cases += [(text, large_number, name) for text in compact_texts]
        wrong_values += [case for case in cases if parse_or_none(case[0], case[2]) not in (case[1], None)]
        null_count += sum(parse_or_none(text, name) is None for text in plain_texts)
        plain_count += len(plain_texts)
    assert wrong_values == []
    assert null_count < 0.02 * plain_count


def test_stored_vocabulary_matches_installed_babel():
    assert json.loads(VOCABULARY_PATH.read_bytes()) == build_shared_vocabulary()


@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        ("<sup>$</sup>1,299<sup>05</sup>", 1299.05),
        ("<span>1.299,</span><sup><b>95</b> €</sup>", 1299.95),
        ("19<sup>€99</sup>", 19.99),
        ("$19<sup>.99</sup>", 19.99),
        ("$19 <sup>99</sup> each", 19.99),
        ("80 m<sup>2</sup>", 80),
        ("<sup>12</sup>", 12),
        ("10<sup>12</sup>", None),
        ("$19<sup>1</sup>", None),
        ("<span>$19</span><span>99</span>", None),
        ("<del>200</del> <ins>150</ins>", None),
        ("20<br>150", None),
        ("1<span> </span>299", 1299),
        ("1<!-- -->5<b></b>", 15),
        ("<b>19</b><i>.</i><b>99</b>", 19.99),
        ("<b>1.2</b><i>m</i>", None),
    ],
)
def test_number_in_nested_elements(make_scraper, markup, expected):
    scraper = make_scraper(
        "records: {t: {fields: {f: {css: div, type: number}, microdata: {structured: lowPrice, type: number}}}}"
    )
    body = f"<main itemscope><div itemprop=lowPrice>{markup}</div></main>"
    assert scraper.extract_typed(body) == [{"f": expected, "microdata": expected}]


def test_regex_of_numeric_field_reads_superscript_cents(make_scraper):
    scraper = make_scraper(r"records: {t: {fields: {f: {css: p, regex: 'now \$([\d.]+)', type: number}}}}")
    assert scraper.extract_typed("<p>Was $25, now $19<sup>99</sup></p>") == [{"f": 19.99}]


@pytest.mark.parametrize(
    ("field", "text", "expected"),
    [
        ("css: p, type: number", "52.520", 52520),
        ("css: p, attr: title, type: number", "52.520", None),
        ("css: p, attr: title, type: number", "52.5200", 52.52),
        ("css: p, attr: title, type: number", "1.299 €", 1299),
        ("css: p, attr: title, type: integer", "1.299", 1299),
        ("css: p, attr: title, type: integer", "1.000", None),
        ("css: script, json: v, type: number", "-13.405", None),
        ("css: script, json: v, type: number, locale: en", "-13.405", -13.405),
    ],
)
def test_site_locale_does_not_apply_to_machine_number(make_scraper, field, text, expected):
    scraper = make_scraper(f"{{locale: de_DE, records: {{t: {{fields: {{f: {{{field}}}}}}}}}}}")
    assert scraper.extract_typed(f'<p title="{text}">{text}</p><script>{{"v": "{text}"}}</script>') == [{"f": expected}]
