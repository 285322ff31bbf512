"""Lazy images, bare table rows and split articles."""

import pytest

PLACEHOLDER = "data:image/gif;base64,R0lGODlhAQABAAAAACw="


@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        ("<img src=blank.gif data-lazy-src=cup.jpg>", "cup.jpg"),
        ("<img src=cup.jpg data-lazy=true srcset='big.jpg 2x'>", "cup.jpg"),
        ("<img src=blank.gif data-src=cup_{width}.jpg data-srcset='a.jpg 90w,b.jpg 800w, c.jpg 200w'>", "b.jpg"),
        (f"<img src='{PLACEHOLDER}' srcset='w_1,h_1/a.jpg, w_2,h_2/a.jpg 1.5x,'>", "w_2,h_2/a.jpg"),
        ("<picture><source srcset=cup.webp><img src=''></picture>", "cup.webp"),
        (f"<img src='{PLACEHOLDER}'> <noscript><img src=cup.jpg></noscript>", "cup.jpg"),
        ("<svg><use href=#zoom /></svg><img data-original=cup.jpg>", "cup.jpg"),
        (f"<img src='{PLACEHOLDER}'>", None),
    ],
)
def test_lazy_image_url(make_scraper, markup, expected):
    scraper = make_scraper("records: {t: {fields: {f: {css: div, type: url}}}}")
    assert scraper.extract_raw(f"<div>{markup}</div>") == [{"f": expected}]


def test_lazy_image_in_markdown(make_scraper):
    scraper = make_scraper("records: {t: {fields: {f: {css: p, type: markdown}}}}")
    body = f"<p><img alt=Cup src='{PLACEHOLDER}' data-src=cup.jpg>"
    assert scraper.extract_typed(body) == [{"f": "![Cup](http://shop.test/cup.jpg)"}]


@pytest.mark.parametrize(
    "body",
    [
        "\ufeff\n<TR><TD>Größe</TR><a class=next href=/2>More</a>",
        "<!-- <table> --><script>'<table>'</script><input name=total><tbody><tr><td>Größe<table></table>",
        "<td>Größe</td>",
        "<div><table><tr><td>Größe</table></div>",
    ],
)
def test_bare_rows_are_kept(make_scraper, make_page, body):
    assert make_scraper("records: {t: {each: tr, key: f, fields: {f: td}}}").extract_raw(body) == [{"f": "Größe"}]
    assert [cell.text() for cell in make_page(body).html.css("td")] == ["Größe"]


@pytest.mark.parametrize("field_type", ["text", "markdown"])
def test_split_article_is_complete_and_excludes_the_next_article(make_scraper, field_type):
    paragraphs = [
        f"In week {week} the ferry ran late, and the harbour office apologized again. " * 3 for week in range(9)
    ]
    first, second, other = (
        f"<section><div class='post-body part-{start}'><p>{'<p>'.join(paragraphs[start : start + 3])}</div></section>"
        for start in (0, 3, 6)
    )
    body = f"<html><body><main><h1>Ferry</h1>{first}<div>Sponsored</div><h2>Delays</h2>{second}<h1>Next</h1>{other}"
    scraper = make_scraper(f"records: {{t: {{fields: {{f: {{article: text, type: {field_type}}}}}}}}}")
    [record] = scraper.extract_typed(body)
    assert [record["f"].count(paragraph.strip()) for paragraph in paragraphs] == [1] * 6 + [0] * 3
    assert record["f"].index("week 2") < record["f"].index("Delays") < record["f"].index("week 3")
