import shutil
import socket
from itertools import pairwise

import psutil
import pytest

from crawl_assets.core.errors import CrawlError
from crawl_assets.tools.preview.page_preview import preview_page
from crawl_assets_tests.browser.login_site import PASSWORD, SETTINGS, LoginSite
from crawl_assets_tests.web_server import MockResponse, build_page, build_redirect

needs_chromium = pytest.mark.skipif(not shutil.which("chromium"), reason="apt-get install chromium")

RULES = "records: {products: {each: .card, key: name, fields: {name: h2, price: {css: b, type: number}}}}\n"
CARD = '<div class=card style="height: 200px"><h2>%s</h2><b>%s</b></div>'
RAW_HTML = (
    '<title>Shop</title><div id=app></div><div id=end>…</div><img src="/logo.png"><script src="/app.js"></script>'
)
APP_SCRIPT = f"""
let page = 0, busy = false;
new IntersectionObserver(async ([end]) => {{
    if (!end.isIntersecting || busy || page === null) return;
    busy = true;
    const batch = await (await fetch('/api/' + page)).json();
    for (const [name, price] of batch.items) app.insertAdjacentHTML('beforeend', `{CARD % ("${name}", "${price}")}`);
    page = batch.next, busy = false;
}}).observe(end);
"""


def build_script_response(code):
    return MockResponse(code, type="text/javascript")


def build_shop_pages(products):
    def get_batch(request):
        page = int(request.path.rpartition("/")[2])
        return {"items": products[page * 8 :][:8], "next": page + 1 if page * 8 + 8 < len(products) else None}

    raw_page = MockResponse(RAW_HTML, headers={"ETag": '"shell"'})
    return {
        "/": raw_page,
        "/app.js": build_redirect("/app.1.js"),
        "/app.1.js": build_script_response(APP_SCRIPT),
        "*": get_batch,
    }


def read_products(workspace, site="site"):
    return sorted((row["name"], row["price"]) for row in workspace.read_table("products", site))


@needs_chromium
def test_infinite_scroll_matches_static_page_and_backfills_without_browser(workspace, serve_site):
    products = [(f"Thé {number}", number + 0.5) for number in range(24)]
    server = serve_site(build_shop_pages(products))
    workspace.write_site(server.url, f"render: true\ndelay: 0.1s\n{RULES}")
    workspace.write_site(serve_site({"/": "".join(CARD % product for product in products)}).url, RULES, "static")
    workspace.run_site(), workspace.run_site("static")
    assert read_products(workspace) == read_products(workspace, "static") == sorted(products)
    assert "/logo.png" not in server.paths
    steps = [
        row for row in workspace.read_partition("fetched_pages") if row["why"] == "render" and "/api/" in row["url"]
    ]
    assert len(steps) == 3
    assert all(
        (later["fetched_at"] - earlier["fetched_at"]).total_seconds() > 0.09 for earlier, later in pairwise(steps)
    )

    products[20] = ("Thé 20", 99)
    workspace.run_site()
    assert read_products(workspace) == sorted(products)

    server.pages["/robots.txt"] = MockResponse("User-agent: *\nDisallow: /api/1", type="text/plain")
    assert "/api/1: robots.txt disallows it" in workspace.run_site().seed_error
    assert read_products(workspace) == sorted(products)

    day, request_count = workspace.project.get_current_day(), len(server.log)
    workspace.clock_offset = 86400
    workspace.write_site(
        server.url, "render: true\nbrowser: /no/such/browser\n" + RULES.replace("name: h2", "name: h2, tag: b")
    )
    workspace.run_site(day=day)
    assert sum('"tag"' in row["record"] for row in workspace.read_partition("processed_output", day=day)) == 48
    assert len(server.log) == request_count


@needs_chromium
def test_subrequests_obey_address_guard_and_leak_no_credentials(workspace, serve_site):
    unlisted = serve_site({"*": "private"}, "127.0.0.2")
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.2", 0))
        page = f"""<iframe src="{unlisted.url}/frame"></iframe><link rel=prefetch href="{unlisted.url}/prefetch">
        <script>
        const show = text => document.body.append(' ' + text);
        new WebSocket('{unlisted.url.replace("http", "ws")}/socket');
        new Worker(URL.createObjectURL(new Blob(["fetch('{unlisted.url}/worker')"])));
        navigator.sendBeacon('{unlisted.url}/beacon'), window.open('{unlisted.url}/popup');
        fetch('{unlisted.url}/direct').catch(() => show('refused'));
        fetch('/echo', {{method: 'POST', body: document.cookie}}).then(reply => reply.text()).then(show);
        const iceServers = [{{urls: 'stun:127.0.0.2:{udp.getsockname()[1]}'}}];
        const peer = new frames[0].RTCPeerConnection({{iceServers}});
        peer.createDataChannel(''), peer.setLocalDescription();
        </script>"""
        server = serve_site(
            {
                "/": MockResponse(page, headers={"Set-Cookie": "theme=dark"}),
                "/echo": lambda request: f"{request.headers['Authorization']} {request.body.decode()}",
                "/hop": "<script>fetch('/onward')</script>",
                "/onward": build_redirect(f"{unlisted.url}/redirected"),
            }
        )
        workspace.environ["TOKEN"] = "s3cret-token"
        workspace.write_site(server.url + "/", "render: {scroll: 0}\nheaders: {Authorization: '${TOKEN}'}")
        workspace.write_file("site.txt", server.url + "/hop")
        workspace.run_site()
        with pytest.raises(BlockingIOError):
            udp.recv(1, socket.MSG_DONTWAIT)
    assert not unlisted.log
    text = workspace.read_pages()["/"]["text"]
    assert "refused" in text and "${TOKEN} theme=dark" in text
    assert "is not a public address" in workspace.read_urls()["/hop"]["detail"]


@needs_chromium
def test_hung_tab_fails_one_url_and_script_can_redirect(workspace, serve_site):
    pages = {
        "/": build_page("/hung", "/moved", "/late"),
        "/hung": "<p>never</p><script>for (;;);</script>",
        "/moved": "<script>location.replace('/target')</script>",
        "/target": "<p>plain</p><script>document.write('not run')</script>",
        "/late": """<script>setTimeout(() => {
            document.body.innerHTML = '<main></main>';
            document.querySelector('main').attachShadow({mode: 'open'}).innerHTML = '<h1>at last</h1>';
        }, 1500)</script>""",
    }
    rules = "render: [{match: /late, wait_for: main, scroll: 0}, {match: 'hung|moved'}]\ntimeout: 15s\nconcurrency: 3"
    workspace.write_site(serve_site(pages).url, rules + "\nrecords: {late: {match: /late, fields: {title: h1}}}")
    workspace.run_site()
    urls = workspace.read_urls()
    assert "its script hangs" in urls["/hung"]["detail"]
    assert urls["/moved"]["redirects_to"].endswith("/target") and workspace.read_pages()["/target"]["text"] == "plain"
    assert [row["title"] for row in workspace.read_table("late")] == ["at last"]


@needs_chromium
def test_try_suggests_rendering_and_then_renders(workspace, serve_site):
    server = serve_site(build_shop_pages([("Tea", 2)]))
    workspace.write_site(server.url, RULES)
    assert "render: true" in preview_page(workspace.project, "site", None).notes[-1]
    workspace.write_site(server.url, "render: {wait_for: .card}\n" + RULES)
    assert preview_page(workspace.project, "site", None).tables["products"].records[0].values == {
        "name": "Tea",
        "price": 2,
    }


@needs_chromium
def test_crashed_browser_is_relaunched(workspace, serve_site):
    def kill_child_browser(request):
        next(child for child in psutil.Process().children(recursive=True) if child.name() == "chromium").kill()
        return "lost"

    page = "<body><script>fetch('/data').then(reply => reply.text()).then(text => document.body.append(text))</script>"
    workspace.write_site(serve_site({"/": page, "/data": [kill_child_browser, "found"]}).url, "render: {scroll: 0}")
    workspace.run_site()
    assert workspace.read_pages()["/"]["text"] == "found"
    assert any("the browser failed" in (row["error"] or "") for row in workspace.read_partition("fetched_pages"))


@needs_chromium
def test_session_expiring_during_render_is_renewed(workspace, serve_site):
    raw_page = """<body><script>fetch('/item/' + location.search[1]).then(reply => reply.text())
        .then(text => document.body.innerHTML = text)</script>"""
    login_site = LoginSite(lambda site: 401, pages_per_session=2)
    server = serve_site({"/app?1": raw_page, "/app?2": raw_page, "*": login_site})
    workspace.environ["PASSWORD"] = PASSWORD
    settings = (SETTINGS % server.url).replace("match: /item/", "match: /app")
    workspace.write_site(server.url + "/app?{1..2}", settings + "render: {scroll: 0}\nconcurrency: 1")
    workspace.run_site()
    assert (
        sorted(row["name"] for row in workspace.read_table("items")) == ["item 1", "item 2"]
        and len(login_site.posts) == 2
    )


def test_missing_browser_fails_before_any_request(workspace, serve_site, monkeypatch):
    workspace.write_site((server := serve_site({"/": "page"})).url, "render: true")
    monkeypatch.setattr("crawl_assets.browser.chromium._EXECUTABLES", ["no-such-browser"])
    with pytest.raises(CrawlError, match="apt-get install chromium"):
        workspace.run_site()
    monkeypatch.setattr("crawl_assets.core.extras.find_spec", lambda name: None)
    with pytest.raises(CrawlError, match=r"pip install '\.\[render\]'"):
        workspace.run_site()
    assert not server.log


@needs_chromium
def test_subrequest_robots_fetch_obeys_retry_after(workspace, serve_site):
    rate_limited = MockResponse(status=429, headers={"Retry-After": "1"})
    other = serve_site({"/robots.txt": [rate_limited, 404], "/app.js": build_script_response("")})
    server = serve_site({"/": f'<script src="{other.url}/app.js"></script>'})
    workspace.write_file("site.yaml", f"urls: [{server.url}, {other.url}/app.js]\nrender: true")
    preview_page(workspace.project, "site", None)
    assert [request.path for request in other.log] == ["/robots.txt", "/robots.txt", "/app.js"]
    assert other.log[1].started_at - other.log[0].started_at > 0.99


@needs_chromium
def test_redirected_modules_and_head_requests(workspace, serve_site):
    cdn = serve_site(
        {"/lib": build_redirect("/4/lib.js"), "/4/lib.js": build_script_response("export * from './name.js'")}
    )
    cdn.pages["/4/name.js"] = build_script_response("export const name = 'Imported'")
    for path in ("/4/lib.js", "/4/name.js"):
        cdn.pages[path].headers["Access-Control-Allow-Origin"] = "*"
    main = f"import {{name}} from '{cdn.url}/lib'; const {{status}} = await fetch('/data', {{method: 'HEAD'}});"
    pages = {"/": "<script type=module src=/main></script>", "/main": build_redirect("/7/main.js"), "/data": "text"}
    pages["/7/main.js"] = build_script_response(
        f"{main} document.title = [name, status, new URL(import.meta.url).pathname]"
    )
    server = serve_site(pages)
    workspace.write_site(server.url, "render: true")
    workspace.write_file("site.txt", f"{cdn.url}/listed")
    workspace.run_site()
    assert workspace.read_pages()["/"]["title"] == "Imported,200,/7/main.js"
    assert server.paths.count("/7/main.js") == 1


@needs_chromium
def test_hash_routes_are_pages_and_an_action_may_submit_a_form(workspace, serve_site):
    router = "<a href='#/oslo'></a><h1></h1><script>document.querySelector('h1').append(location.hash)</script>"
    form = "<form method=post action=/found/><select name=q><option>cups<option>tea</select><button>Go</button></form>"
    server = serve_site({"/": build_redirect("/app"), "/app": router, "/search": form})
    server.pages["/found/"] = lambda request: f"<h1>{request.body.decode()}</h1><a href=#top></a><img src=1.png>"
    workspace.write_file(
        "site.yaml",
        f"""
        urls: ['{server.url}/#/bergen', '{server.url}/search']
        exclude: [/app$, /found/]
        render:
          - {{match: /search, scroll: 0, actions: [{{select: select, value: tea}}, {{click: button}}]}}
          - {{scroll: 0}}
        records: {{items: {{fields: {{name: h1, image: {{css: img, attr: src, type: url}}}}}}}}
        """,
    )
    workspace.run_site()
    assert {
        row["url"].removeprefix(server.url): (row["name"], row["image"]) for row in workspace.read_table("items")
    } == {
        "/app#/bergen": ("#/bergen", None),
        "/app#/oslo": ("#/oslo", None),
        "/search": ("q=tea", f"{server.url}/found/1.png"),
    }
