import pytest

from crawl_assets.cli.learn import format_update
from crawl_assets.core.errors import CrawlError
from crawl_assets.tools.learn.page_sample import MAX_FETCHED_PAGES
from crawl_assets.tools.learn.site_update import learn_site_table
from crawl_assets_tests.web_server import MockResponse


def render_list(numbers, next_link=""):
    cards = "".join(
        f'<div class="card"><a href="/item/{n}">Lamp {n}</a><p class="price">${n}.50</div>' for n in numbers
    )
    return f"<h1>Lamps</h1>{cards}{next_link}"


@pytest.fixture
def shop(serve_site):
    pages = {
        "/robots.txt": MockResponse("User-agent: *\nDisallow: /item/3", type="text/plain"),
        "/list": render_list(range(1, 9), '<a rel="next" href="/list?page=2">Next</a><a href="/about">About</a>'),
        "/list?page=2": render_list(range(9, 12)),
        "/about": "<h1>About</h1>",
        "/logo": MockResponse(b"\x89PNG", type="image/png"),
    }
    return serve_site(
        pages | {f"/item/{n}": f"<h1>Lamp {n}</h1><p class=cost>${n}.50<i>L{n}</i>" for n in range(1, 12)}
    )


def learn(workspace, table, url, *arguments, **options):
    update = learn_site_table(workspace.project, "site", table, url, list(arguments), **options)
    update.document.save()
    return update


def read_site_file(workspace):
    return (workspace.project.seeds_directory / "site.yaml").read_text()


def test_list_then_details_without_stored_pages(workspace, shop):
    workspace.write_file("site.txt", f"{shop.url}/list")
    learn(workspace, "offers", "/list", "name=Lamp 2", "price=2.5")
    shop.log.clear()
    learn(workspace, "lamps", "/item/1", "name=Lamp 1")
    assert len(shop.paths) <= 1 + MAX_FETCHED_PAGES and "/item/3" not in shop.paths
    assert [request.path for request in shop.log].count("/robots.txt") == 1
    workspace.run_site()
    assert (len(workspace.read_table("offers")), len(workspace.read_table("lamps"))) == (11, 10)
    assert "/about" not in shop.paths


def test_stored_pages_are_used_offline_and_the_file_keeps_its_text(workspace, shop):
    workspace.write_site(f"{shop.url}/list", "max_depth: 3   # enough\n")
    workspace.run_site()
    original_text = read_site_file(workspace)
    shop.log.clear()
    learn(workspace, "lamps", "/item/1", "name=Lamp 1")
    update = learn(workspace, "lamps", "/item/2", "sku=L2")
    assert not shop.log
    assert read_site_file(workspace) == (
        f"{original_text}records:\n  lamps:\n    match: /item/\n    fields:\n      name: h1\n      sku: i\n"
    )
    assert "10 records from 10 pages" in "\n".join(format_update(update, "lamps"))


@pytest.mark.parametrize(
    ("follow", "added_count", "suggested_count"), [("follow: none", 0, 2), ("follow: ['a[rel=next]']", 1, 0)]
)
def test_existing_follow_setting_is_respected(workspace, shop, follow, added_count, suggested_count):
    workspace.write_site(f"{shop.url}/list", follow)
    update = learn(workspace, "offers", "/list")
    assert (len(update.added_follow_rules), len(update.suggested_follow_rules)) == (added_count, suggested_count)
    assert len(workspace.project.load_site("site").settings.follow) == 2 * added_count


@pytest.mark.parametrize(
    ("table", "url", "arguments", "options", "message"),
    [
        ("My Lamps", "/item/1", [], {}, "such as my_lamps"),
        ("/item/1", "name=x", [], {}, "come before the URL"),
        ("new", "/logo", [], {}, "is image/png"),
        ("new", "/missing", [], {}, "HTTP 404"),
        ("new", "/list", [], {"each": "div["}, "--each: "),
        ("new", "/list", [], {"each": ".tile"}, "matches nothing"),
        ("lamps", "/item/1", [], {}, "already has the table lamps"),
        ("lamps", "/about", ["name=About"], {}, "does not read"),
        ("shared", "/item/1", ["name=Lamp 1"], {}, "inherits the table shared"),
    ],
)
def test_errors_leave_the_file_unchanged(workspace, shop, table, url, arguments, options, message):
    workspace.write_file("_defaults.yaml", "delay: 0\nrecords: {shared: {fields: {name: h1}}}")
    workspace.write_site(f"{shop.url}/list", "records: {lamps: {match: /item/, fields: {name: h1}}}")
    original_text = read_site_file(workspace)
    with pytest.raises(CrawlError, match=message):
        learn(workspace, table, url, *arguments, **options)
    assert read_site_file(workspace) == original_text
