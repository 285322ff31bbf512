import gzip
from pathlib import Path

import pytest
import webencodings

from crawl_assets.core.request import Request
from crawl_assets.parse.document import extract_document, extract_meta_tags
from crawl_assets.parse.links import extract_links
from crawl_assets.parse.page import Page
from crawl_assets.parse.structured_data import extract_structured_data
from crawl_assets_tests.web_server import MockResponse, build_page

DATA_DIRECTORY = Path(__file__).parents[3] / "shared/data"
requires_data = pytest.mark.skipif(not DATA_DIRECTORY.is_dir(), reason="needs the shared data sets")
RUSSIAN = "Съешь же ещё этих мягких французских булок да выпей чаю"


def build_html_page(body):
    return Page(Request("http://site.test/"), body, {"content-type": "text/html"})


def test_charset_detection_matches_browsers(workspace, serve_site):
    cases = [
        (RUSSIAN, "utf-8-sig", "", "text/html; charset=windows-1251"),
        (RUSSIAN, "utf-16", "", "text/html; charset=utf-8"),
        (RUSSIAN, "cp1251", "<meta charset=utf-8>", 'text/html; Charset="CP1251"'),
        (RUSSIAN, "koi8-r", f"<!--{' ' * 2000}--><meta charset=koi8-r>", "text/html; charset=none"),
        (RUSSIAN, "cp1251", "", "text/html"),
        (RUSSIAN, "cp1251", "", "text/plain"),
        (RUSSIAN, "utf-16", "", "text/plain"),
        ("é", "mac-roman", '<?xml version="1.0" encoding="macintosh"?><html>', "application/xhtml+xml"),
        ("镕中文𠀀", "gb18030", '<meta http-equiv="Content-Type" content="text/html; charset=gbk">', "text/html"),
        ("①髙", "cp932", "", "text/plain; charset=shift_jis"),
        ("“€”", "cp1252", "", "text/html; charset=iso-8859-1"),
    ]
    pages = {
        f"/{index}": MockResponse((prefix + text).encode(codec), type=content_type)
        for index, (text, codec, prefix, content_type) in enumerate(cases)
    }
    workspace.write_site(serve_site({"/": build_page(*pages), **pages}).url)
    workspace.run_site()
    parsed_pages = workspace.read_pages()
    assert [parsed_pages[path]["text"] for path in pages] == [case[0] for case in cases]


@requires_data
def test_html5lib_encoding_cases():
    files = (DATA_DIRECTORY / "encoding").glob("*.dat")
    cases = [case.split(b"\n#encoding\n") for file in files for case in file.read_bytes().split(b"#data\n")[1:]]
    cases.append([(DATA_DIRECTORY / "encoding/chardet/test_big5.txt").read_bytes(), b"big5"])
    assert len(cases) == 83
    for body, label in cases:
        assert webencodings.lookup(build_html_page(body).tree.encoding).name == webencodings.lookup(label.decode()).name


@requires_data
def test_all_article_samples_are_parsed():
    files = list((DATA_DIRECTORY / "articles/html").iterdir())
    assert len(files) == 89
    for file in files:
        page = build_html_page(gzip.decompress(file.read_bytes()))
        assert extract_links(page), file
        extract_structured_data(page)
        document = extract_document(page, extract_meta_tags(page), ())
        assert document.title, file
        assert len(document.text) > 200, file
