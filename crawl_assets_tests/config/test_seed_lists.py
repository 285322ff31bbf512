import csv
import io

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from crawl_assets.config import seeds as seeds_module

URL_A, URL_B = "https://shop.example/a", "https://shop.example/b"
TABLE_TEXT = f"url,category\n{URL_A},Café crème\n{URL_B},\n"
LIST_TEXT = f"# Shop\n{URL_A}\tcategory=Café crème\n\n{URL_B}\n"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("shop.txt", LIST_TEXT),
        ("shop", LIST_TEXT),
        ("shop.txt", LIST_TEXT.replace("\n", "\r")),
        ("shop.txt", LIST_TEXT.encode("utf-16")),
        ("shop.txt", LIST_TEXT.encode("cp1252")),
        ("shop.txt", f'URL\n  <{URL_A}> category="Café crème"  # why\n"{URL_B}",'),
        ("shop.txt", "shop.example/a category=Café crème\nHTTPS://Shop.Example/b#top\u200b"),
        ("shop.txt", TABLE_TEXT.replace(",", "\t").encode("utf-16")),
        ("shop.csv", TABLE_TEXT),
        ("shop.CSV", TABLE_TEXT.replace("\n", "\r\n").encode("utf-8-sig")),
        ("shop.csv", "sep=;\n" + TABLE_TEXT.replace(",", ";")),
        ("shop.tsv", TABLE_TEXT.replace(",", "\t")),
        ("shop.csv", f'Links,\n,\n"URL",category\n{URL_A}, Café\xa0crème ,,\n,\n{URL_B}\n'),
        ("shop.csv", f",category,Website\n0,Café crème,{URL_A}\n,category,Website\n1,,{URL_B}\n"),
    ],
)
def test_list_formats_and_encodings_load(load_shop_site, name, content):
    assert dict(load_shop_site({name: content}).seeds) == {URL_A: {"category": "Café crème"}, URL_B: {}}


@pytest.mark.parametrize("content", [f"url\n{URL_A}?ids=1,2\n", f'"{URL_A}?ids=1,2"\n'])
def test_comma_in_single_column_is_part_of_url(load_shop_site, content):
    assert dict(load_shop_site({"shop.csv": content}).seeds) == {f"{URL_A}?ids=1,2": {}}


@pytest.mark.parametrize(
    ("raw_url", "urls"),
    [
        ("localhost:8000", ["http://localhost:8000/"]),
        ("127.0.0.1/x", ["http://127.0.0.1/x"]),
        ("bücher.example", ["https://xn--bcher-kva.example/"]),
        (f"{URL_A}?utm_source=x", [URL_A]),
        (URL_A + "{8..10}", [f"{URL_A}8", f"{URL_A}9", f"{URL_A}10"]),
        (URL_A + "{08..10}", [f"{URL_A}08", f"{URL_A}09", f"{URL_A}10"]),
        (URL_A + "{0..50..20}", [f"{URL_A}0", f"{URL_A}20", f"{URL_A}40"]),
        (URL_A + "{2..1}/{1..2}", [f"{URL_A}2/1", f"{URL_A}2/2", f"{URL_A}1/1", f"{URL_A}1/2"]),
        (URL_A + "?q={x}&p={1..1}", [URL_A + "?q={x}&p=1"]),
    ],
)
def test_urls_are_normalized_and_ranges_expanded(load_shop_site, raw_url, urls):
    assert [seed.request for seed in load_shop_site({"shop.txt": raw_url}).seeds] == urls


@pytest.mark.parametrize(
    ("line", "expected_hint"),
    [
        ("My favourite shops", "# for a comment"),
        ("index.html", "not a URL"),
        ("me@shop.example", "not a URL"),
        ("ftp://shop.example/", "only http"),
        ("https://https://shop.example/", "host name"),
        (f"{URL_A} {URL_B}", "its own line"),
        (f"{URL_A},{URL_B}", "its own line"),
        (f"{URL_A} b.html", "%20"),
        (f"{URL_A}\tnutch.score=high", "nutch.score must be a number such as 2.5, not 'high'"),
        (f"{URL_A}\tnutch.fetchinterval=1d", "nutch.fetchInterval must be a number"),
        (f"{URL_A}\tnutch.fetchInterval.fixed=nan", "must be a number"),
        (URL_A + "{1...3}", "write a range as"),
        (URL_A + "{1..3..0}", "step"),
        (URL_A + "{1..9999}/{1..9999}", "more than 1,000,000"),
    ],
)
def test_invalid_line_is_reported(get_load_error, line, expected_hint):
    message = get_load_error({"shop.txt": f"{URL_B}\n\n{line}\n"})
    assert message.startswith("seeds/shop.txt:3: ")
    assert expected_hint in message


@pytest.mark.parametrize(
    ("content", "expected_prefix"),
    [
        (f"name,address\nA,{URL_A}\n", "1: no column is named url"),
        (f"url,a,a\n{URL_A},1,2\n", "1: two columns are named 'a'"),
        (f'url,a\n{URL_B},"x\ny"\n{URL_A}?i=1,2,x\n', "4: more cells than the header"),
        ("url,a\n,x\n", "2: this row has no url"),
        (f'url,a\n{URL_A},"open\n{URL_B},x\n', "2: not valid CSV"),
        (b"PK\x03\x04\x14\x00\x00", " not plain text"),
    ],
)
def test_invalid_table_is_reported(get_load_error, content, expected_prefix):
    assert get_load_error({"shop.csv": content}).startswith(f"seeds/shop.csv:{expected_prefix}")


def test_column_name_resolves_to_carried_name(load_shop_site):
    rules = "records: {t: {fields: {s: {carried: shop_name}}}}"
    site = load_shop_site({"shop.csv": f"URL,Shop Name,Note\n{URL_A},Acme,x\n", "shop.yaml": rules})
    assert site.seeds[0].metadata == {"shop_name": "Acme", "Note": "x"}


def test_files_with_one_stem_merge_their_seeds(load_shop_site):
    site = load_shop_site(
        {
            "shop.yaml": f"urls: {URL_A}",
            "shop.csv": f"url,x\n{URL_A},1\n",
            "Shop": f"{URL_B}",
            "shop.txt": f"{URL_A}#f x=2 y=3",
        }
    )
    assert dict(site.seeds) == {URL_A: {"x": "1", "y": "3"}, URL_B: {}}


def test_diagnostic_count_is_limited(get_load_error):
    assert len(get_load_error({"shop.txt": "no url here\n" * 10_000}).splitlines()) == 21


def test_seed_count_and_file_size_are_limited(get_load_error, write_seed_files, monkeypatch):
    monkeypatch.setattr(seeds_module, "MAX_SEEDS", 5)
    assert "more than 5 seeds" in get_load_error({"shop.txt": URL_A + "{1..6}"})
    with (write_seed_files({}) / "shop.txt").open("wb") as file:
        file.truncate(500_000_001)
    assert "larger than 500 MB" in get_load_error({})


@settings(derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.text("ab,;|\t\n\"' #=", max_size=8), min_size=1, max_size=4), st.sampled_from(",;\t|"))
def test_csv_round_trips(load_shop_site, notes, separator):
    text = io.StringIO()
    rows = [(note, f"{URL_A}{index}") for index, note in enumerate(notes)]
    csv.writer(text, delimiter=separator).writerows([("note", "url"), *rows])
    loaded_rows = [
        (seed.metadata.get("note", ""), seed.request) for seed in load_shop_site({"shop.csv": text.getvalue()}).seeds
    ]
    assert loaded_rows == [(note.strip(), url) for note, url in rows]
