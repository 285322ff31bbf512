import pytest
import turbohtml

from crawl_assets.parse.element_text import extract_text

SPLIT_PRICE = "<span aria-hidden=true><i>$</i><i>25</i><sup>99</sup></span>"


@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        ("Tea<b hidden>Sold <i>out</i></b>", "Tea"),
        ("<b hidden>Sold out</b>", ""),
        ("Tea <b hidden=until-found>from Assam</b>", "Tea from Assam"),
        ("<b style='color: red; DISPLAY : none !important'>9</b>4", "4"),
        ("<b style='visibility:hidden'>00</b>7", "7"),
        ("<b style='--display:none; backface-visibility:hidden'>9</b>4", "94"),
        ("<svg><title>Phone icon</title></svg>555<noscript>Enable scripts</noscript>", "555"),
        ("<b class='label visually-hidden'>Regular price</b> $5", "$5"),
        ("<b class=Price_srOnly__x1>Price</b>$5", "$5"),
        ("<b class=not-sr-only>From</b> <b class=screen-reader-guide>only</b> $5", "From only $5"),
        ("<b class='sr-only md:not-sr-only'>From</b> <b class='sr-only focus:not-sr-only'>Skip</b> $5", "From $5"),
        ("<b aria-hidden=true>$5</b>", "$5"),
        ("<b class=sr-only>Now only $5</b> <b aria-hidden=true>$5</b>", "$5"),
        ("<b aria-hidden=true>3 Jan</b><b class=sr-only>January the third</b>", "3 Jan"),
        ("<b aria-hidden=true>Baker</b><!----> <b class=x7>Baker</b>", "Baker"),
        (f"<b class=a-offscreen>$25.99</b>{SPLIT_PRICE}", "$25.99"),
        (f"{SPLIT_PRICE}<b class=x7>$25.99</b>", "$25.99"),
        ("<b aria-hidden=true>9</b><b aria-hidden=true>9</b>", "99"),
        ("<b aria-hidden=true>-</b><b class=sr-only>minus</b>5", "-5"),
        ("<i class=stars></i><b class=sr-only>4 stars</b>", "4 stars"),
        ("<b aria-hidden=true>Tea</b><b hidden>Tea</b>", "Tea"),
    ],
)
def test_text_omits_hidden_descendants(markup, expected):
    assert extract_text(turbohtml.parse(f"<div>{markup}</div>").select_one("div")) == expected


@pytest.mark.parametrize("attribute", ["hidden", "style=display:none", "class=sr-only"])
def test_selected_hidden_element_keeps_its_text(attribute):
    assert extract_text(turbohtml.parse(f"<p {attribute}>A-<b class=x>17</b>").select_one("p")) == "A-17"
