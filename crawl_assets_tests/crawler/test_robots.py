from crawl_assets_tests.web_server import MockResponse, build_page, build_redirect

DISALLOW_PRIVATE = "User-agent: *\nDisallow: /private"


def test_bom_is_ignored_and_next_run_applies_new_rules(workspace, serve_site):
    site = serve_site(
        {
            "/robots.txt": MockResponse("\ufeff" + DISALLOW_PRIVATE),
            "/": build_page("/private", "/open"),
            "*": build_page(),
        }
    )
    workspace.write_site(site.url)
    workspace.run_site()
    assert [request.path for request in site.log] == ["/robots.txt", "/", "/open"]
    assert (workspace.read_urls()["/private"]["state"], workspace.read_urls()["/private"]["reason"]) == (
        "skipped",
        "robots",
    )
    site.pages["/robots.txt"] = "User-agent: crawl-assets\nDisallow: /open\n" + DISALLOW_PRIVATE
    workspace.run_site(refetch=True)
    assert site.paths.count("/open") == 1
    assert set(workspace.read_pages()) == {"/", "/open", "/private"}


def test_redirected_robots_txt_applies_to_original_host_only(workspace, serve_site):
    second = serve_site({"/rules.txt": DISALLOW_PRIVATE, "/": build_page("/private"), "*": build_page()}, "127.0.0.2")
    first = serve_site(
        {"/robots.txt": build_redirect(f"{second.url}/rules.txt"), "/": build_page("/private"), "*": build_page()}
    )
    workspace.write_file("site.txt", f"{first.url}\n{second.url}")
    workspace.run_site()
    assert first.paths == ["/"]
    assert "/private" in second.paths


def test_responses_that_allow_all(workspace, serve_site):
    responses = [
        401,
        403,
        build_redirect("/robots.txt"),
        build_page(),
        MockResponse(b"\0\xff" * 99, type="image/png"),
        "",
    ]
    sites = [serve_site({"/robots.txt": response, "/": build_page()}) for response in responses]
    workspace.write_file("site.txt", "\n".join(site.url for site in sites))
    assert workspace.run_site().stats.page_count == len(sites)


def test_robots_txt_listed_as_seed_still_applies(workspace, serve_site):
    site = serve_site(
        {"/robots.txt": MockResponse(DISALLOW_PRIVATE, headers={"ETag": '"1"'}, type="text/plain"), "*": build_page()}
    )
    workspace.write_file("site.txt", f"{site.url}/robots.txt\n{site.url}/private")
    workspace.run_site()
    workspace.run_site()
    assert site.paths == []


def test_robots_txt_is_refreshed_and_cached_while_unreachable(workspace, serve_site, monkeypatch, short_backoff):
    for module in ("robots_fetcher", "fetcher"):
        monkeypatch.setattr(f"crawl_assets.crawler.{module}.ROBOTS_TTL_SECONDS", 0.4)
    chain = {
        "/": build_page("/1"),
        "/1": build_page("/private1", "/2"),
        "/2": build_page("/private2", "/3"),
        "/3": build_page(),
    }
    site = serve_site(
        {"/robots.txt": ["", DISALLOW_PRIVATE, 500]}
        | {path: MockResponse(page, delay=0.41) for path, page in chain.items()}
    )
    workspace.write_site(site.url)
    workspace.run_site()
    assert site.paths == list(chain)


def test_meta_tags_and_headers(workspace, serve_site):
    def build_meta_page(name, content, link):
        return f'<meta name="{name}" content="{content}"><h1>x</h1>' + build_page(link)

    pages = {
        "/noindex": build_meta_page("ROBOTS", "NOINDEX", "/a"),
        "/nofollow": build_meta_page("robots", "index,nofollow", "/never1"),
        "/none": build_meta_page("crawl-assets", "none", "/never2"),
        "/other": build_meta_page("googlebot", "none", "/b"),
        "/preview": build_meta_page("robots", "max-image-preview: none", "/c"),
        "/header": MockResponse(
            build_page("/never3"), headers={"X-Robots-Tag": "otherbot: noindex, crawl-assets: nofollow"}
        ),
        "/rel": '<a rel="nofollow" href="/d">d</a>',
    }
    site = serve_site({"/": build_page(*pages), **pages, "*": build_page()})
    workspace.write_site(site.url)
    workspace.run_site()
    assert set(workspace.read_pages()) == {"/", "/a", "/b", "/c", "/d", *pages} - {"/noindex", "/none"}
    assert {link["verdict"] for link in workspace.read_table("links") if "never" in link["url"]} == {"nofollow"}
    workspace.write_site(site.url, "records: {heads: {match: noindex, fields: {head: h1}}}")
    workspace.run_site()
    assert [row["head"] for row in workspace.read_table("heads")] == ["x"]
    workspace.write_site(site.url, "robots: ignore")
    workspace.run_site()
    assert {"/noindex", "/never1", "/never2", "/never3"} <= set(workspace.read_pages())
