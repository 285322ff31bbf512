from datetime import date

from crawl_assets_tests.docs import examples
from crawl_assets_tests.web_server import build_page

PAGE = "migrating.md"


def render_quote(text, author, *tags):
    tag_links = "".join(f"<a class=tag href=/tag/{tag}>{tag}</a>" for tag in tags)
    byline = f"<span>by <small class=author>{author}</small> <a href=/author/{author}>(about)</a></span>"
    return f"<div class=quote><span class=text>{text}</span>{byline}{tag_links}</div>"


def test_spider(workspace, serve_site):
    server = serve_site(
        {
            "/": render_quote("One", "Ann", "life", "love")
            + render_quote("Two", "Bob")
            + "<li class=next><a href=/page/2/>Next</a>",
            "/page/2/": render_quote("Three", "Ann", "work"),
            "/author/Ann": "<span class=born>March 14, 1879</span>",
            "/author/Bob": "<span class=born>July 31, 1965</span>",
        }
    )
    examples.install_site_files(workspace, PAGE, server, "quotes")
    assert workspace.run_site("quotes").health_issues == []
    assert sorted(server.paths) == sorted(server.pages)
    assert {row["text"]: (row["author"], row["tags"]) for row in workspace.read_table("quotes", "quotes")} == {
        "One": ("Ann", ["life", "love"]),
        "Two": ("Bob", []),
        "Three": ("Ann", ["work"]),
    }
    born = {row["name"]: row["born"] for row in workspace.read_table("authors", "quotes")}
    assert born == {"Ann": date(1879, 3, 14), "Bob": date(1965, 7, 31)}


def test_crawl_spider(workspace, serve_site):
    server = serve_site(
        {
            "/": build_page("/category/a", "/login"),
            "/category/a": build_page("/book/1", "/book/2", "?sort=price"),
            "/book/1": "<h1> Emma <i>new</i></h1><img class=cover src=../1.jpg><p class=availability>22 available",
            "/book/2": "<h1>Ulysses</h1><p class=availability>Sold out",
        }
    )
    examples.install_site_files(workspace, PAGE, server, "books")
    workspace.run_site("books")
    assert sorted(server.paths) == sorted(server.pages)
    books = [(row["title"], row["cover"], row["in_stock"]) for row in workspace.read_table("books", "books")]
    assert books == [("Emma", f"{server.url}/1.jpg", 22), ("Ulysses", None, 0)]


def test_nutch_crawl(workspace, serve_site):
    server = serve_site(
        {"/": build_page("/a", "/a?edit=1"), "/a": build_page("/b", text="A"), "/b": build_page("/c", text="B")}
    )
    examples.install_site_files(workspace, PAGE, server, "intranet", "regex-urlfilter")
    assert workspace.project.list_site_names() == ["intranet"]
    workspace.run_site("intranet")
    assert server.paths == ["/", "/a", "/b"]
    assert workspace.read_pages("intranet")["/b"]["title"] == "B"
    assert "crawler@wiki.example" in server.log[-1].headers["User-Agent"]
