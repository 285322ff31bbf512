from crawl_assets_tests.web_server import MockResponse, RawResponse, build_page, build_redirect


def test_cookie_redirects_succeed_and_loops_fail(workspace, serve_site):
    def require_cookie(cookie, fallback):
        return lambda request: build_page(text=cookie) if cookie in request.headers.get("Cookie", "") else fallback

    site = serve_site(
        {
            "/": build_page("/a", "/b", "/self", "/ping", "/fine"),
            "/a": require_cookie("a=1", build_redirect("/a", **{"Set-Cookie": "a=1"})),
            "/b": require_cookie("b=1", build_redirect("/gate", 301)),
            "/gate": build_redirect("/b", **{"Set-Cookie": "b=1; Path=/"}),
            "/self": build_redirect("/self"),
            "/ping": build_redirect("/pong", 301),
            "/pong": build_redirect("/ping", 301),
            "/fine": build_page(),
        }
    )
    workspace.write_site(site.url)
    assert workspace.run_site().is_successful
    assert set(workspace.read_pages()) == {"/", "/a", "/b", "/fine"}
    urls = workspace.read_urls()
    assert urls["/self"]["reason"] == urls["/ping"]["reason"] == "redirect loop"
    assert len(site.paths) < 20


def test_location_header_formats(workspace, serve_site):
    def build_raw_redirect(location):
        return RawResponse(b"HTTP/1.1 302 Found\r\nLocation: " + location + b"\r\nContent-Length: 0\r\n\r\n")

    site = serve_site({"*": build_page()})
    forms = {
        "/caf%C3%A9?q=%C3%A9": build_raw_redirect("/café?q=é".encode()),
        "/caf%E9": build_raw_redirect("/café".encode("latin-1")),
        "/with%20space": build_raw_redirect(b" /with space "),
        "/from/relative": build_redirect("relative", 303),
        "/schemeless": build_redirect(f"//127.0.0.1:{site.port}/schemeless#part", 307),
        "/back/slash": build_redirect("\\back\\slash", 308),
        "/choice": build_redirect("/choice", 300),
        "/refreshed": MockResponse(headers={"Refresh": "0; url=/refreshed"}),
    }
    broken = {"/none": 302, "/invalid": build_redirect("http://[oops/"), "/mail": build_redirect("mailto:a@b.test")}
    sources = {f"/from/{number}": response for number, response in enumerate(forms.values())} | broken
    site.pages |= {"/": build_page(*sources), **sources}
    workspace.write_site(site.url)
    workspace.run_site()
    assert set(site.paths) == {"/", *sources, *forms}
    assert set(forms) <= set(workspace.read_pages())
    urls = workspace.read_urls()
    assert [urls[path]["reason"] for path in broken] == [
        "HTTP 302",
        "the redirect target is not a valid URL",
        "the redirect target is not an http or https URL",
    ]
    assert urls["/choice"]["depth"] == 1


def test_seed_redirects_to_https(workspace, serve_site, tls_context):
    secure = serve_site({"/": build_page("/a"), "/a": build_page()}, tls=tls_context)
    workspace.write_site(serve_site({"*": build_redirect(secure.url, 301)}).url, "ca_file: ca.pem")
    assert workspace.run_site().is_successful
    assert {page["url"] for page in workspace.read_table("pages")} == {f"{secure.url}/", f"{secure.url}/a"}


def test_unknown_ca_error_names_ca_file(workspace, serve_site, tls_context, short_backoff):
    site = serve_site({"/": build_page()}, tls=tls_context)
    workspace.write_site(site.url)
    assert "`ca_file`" in workspace.run_site().seed_error
    assert site.log == []


def test_seed_redirects_to_www_host(workspace, serve_site, monkeypatch):
    monkeypatch.setattr("crawl_assets.http.curl_transfer.is_public_address", lambda address: True)
    site = serve_site()
    www_host = f"www.shop.localhost:{site.port}"
    site.pages["*"] = lambda request: (
        build_page("/a") if request.headers["Host"] == www_host else build_redirect(f"//{www_host}{request.path}", 301)
    )
    workspace.write_site(f"http://shop.localhost:{site.port}/")
    workspace.run_site()
    assert {page["url"] for page in workspace.read_table("pages")} == {f"http://{www_host}/", f"http://{www_host}/a"}


def test_out_of_scope_seed_error_names_setting(workspace, serve_site):
    other = serve_site({"*": build_page()}, "127.0.0.2")
    workspace.write_site(serve_site({"/": build_redirect(other.url)}).url, name="moved")
    workspace.write_site(serve_site({"/": build_page(f"{other.url}/a", f"{other.url}/b")}).url, name="outward")
    assert "`scope: host`" in workspace.run_site("moved").seed_error
    assert "`scope: host`" in workspace.run_site("outward").notes[0]
    assert other.log == []


def test_scope_and_robots_apply_to_each_redirect(workspace, serve_site):
    outside = serve_site({"*": build_page()}, "127.0.0.2")
    listed = serve_site({"/robots.txt": "User-agent: *\nDisallow: /private", "*": build_page()}, "127.0.0.3")
    hops = {
        "/out": build_redirect(f"{outside.url}/x"),
        "/in": build_redirect(f"{listed.url}/private"),
        "/ex": build_redirect("/cart"),
    }
    site = serve_site({"/": build_page(*hops), **hops})
    workspace.write_file("site.yaml", f"urls: [{site.url}/, {listed.url}/start]\nexclude: /cart")
    workspace.run_site()
    urls = workspace.read_urls()
    assert (urls["/out"]["state"], urls["/out"]["redirects_to"]) == ("redirected", f"{outside.url}/x")
    assert [urls[path]["reason"] for path in ("/x", "/private", "/cart")] == ["scope", "robots", "scope"]
    assert (outside.log, listed.paths) == ([], ["/start"])
    assert "/cart" not in site.paths


def test_redirect_chain_stops_at_limit(workspace, serve_site):
    site = serve_site({"/": build_page("/r/0"), "*": lambda request: build_redirect(f"/r/{int(request.path[3:]) + 1}")})
    workspace.write_site(site.url)
    workspace.run_site()
    assert workspace.read_urls()["/r/20"]["reason"] == "more than 20 redirects"
    assert len(site.paths) == 22


def test_only_307_and_308_repeat_post(workspace, serve_site):
    site = serve_site({"/see": build_redirect("/a", 303), "/same": build_redirect("/b", 307), "*": {"ok": 1}})
    workspace.write_file(
        "site.yaml", f"urls: [{{url: {site.url}/see, json: {{q: 1}}}}, {{url: {site.url}/same, json: {{q: 2}}}}]"
    )
    workspace.run_site()
    assert {request.path: (request.method, request.body) for request in site.log if request.path in ("/a", "/b")} == {
        "/a": ("GET", b""),
        "/b": ("POST", b'{"q": 2}'),
    }


def test_session_id_redirect_creates_no_new_url(workspace, serve_site):
    def respond(request):
        if "jsessionid" not in request.path:
            return build_redirect(f"{request.path};jsessionid={len(site.log)}")
        return build_page(f"/a;jsessionid={len(site.log)}", f"/?PHPSESSID={len(site.log)}&utm_source=x")

    site = serve_site({"*": respond})
    workspace.write_site(site.url)
    workspace.run_site()
    assert set(workspace.read_pages()) == set(workspace.read_urls()) == {"/", "/a"}
