from crawl_assets_tests.web_server import MockResponse, build_page


def test_all_link_types_are_extracted(workspace, serve_site):
    xhtml = '<?xml version="1.0"?><html xmlns="http://www.w3.org/1999/xhtml"><head><script src="x"/></head>'
    pages_by_target = {
        "/area": '<map><area href="/area"></map>',
        "/iframe": '<iframe src="/iframe"></iframe>',
        "/frame": '<frameset><frame src="/frame"></frameset>',
        "/next": '<link rel="Next" href="/next"><link rel="stylesheet" href="/no"><img src="/no">',
        "/de": '<link rel="alternate" hreflang="de" href="/de">',
        "/svg": '<svg><a xlink:href="/svg"></a></svg>',
        "/shadow": '<div><template shadowrootmode="open"><a href="/shadow">x</a></template></div>',
        "/header": MockResponse(headers={"Link": '</no>; rel=preload, </header>; rel="next"'}),
        "/from/refresh": """<meta content="0;URL='refresh'" http-equiv="Refresh">""",
        "/bare": '<meta http-equiv=refresh content="5, /bare"><meta http-equiv=refresh content="0;url=">',
        "/nojs": '<noscript><meta http-equiv="refresh" content="0; url = /nojs"></noscript><p>A full page',
        "/f/t/2/": '<base href="/f/"><base href="/no/"><a href="t/2/">x</a>',
        "/up/x": '<base target="_top"><a href="x">x</a><base href="../up/">',
        "/from/kept": '<base href="javascript:void(0)"><a href="kept">x</a>',
        "/sound": build_page("http://[oops/", "/sound", "mailto:a@b.test", "javascript:go()", "#top"),
        "/spaced": '<A HREF=" \n/spa\tced ">x</A><!-- <a href="/no"> --><script>"<a href=/no>"</script>',
        "/back/slash": build_page("\\back\\slash"),
        "/xhtml": MockResponse(f'{xhtml}<body><a href="/xhtml">x</a></body></html>', type="application/xhtml+xml"),
        "/xml": MockResponse(f'{xhtml}<body><a href="/xml">x</a></body></html>', type="application/xml"),
        "/site-map": '<a rel="sitemap" href="/site-map"><img></a>',
        "/%C3%A9?q=%E9": MockResponse(build_page("/é?q=é").encode("cp1252"), type="text/html; charset=latin1"),
    }
    sources = {f"/from/{number}": page for number, page in enumerate(pages_by_target.values())}
    server = serve_site({"/": build_page(*sources), **sources, "*": "target"})
    workspace.write_site(server.url)
    workspace.run_site()
    assert set(server.paths) == set(workspace.read_pages()) == {"/", *sources, *pages_by_target}
    assert any(page["text"] == "A full page" for page in workspace.read_table("pages"))
    assert sorted(link["verdict"] for link in workspace.read_table("links") if link["verdict"] != "followed") == [
        "invalid",
        "scheme",
        "scheme",
    ]


def test_request_urls_match_browser_encoding(workspace, serve_site):
    unchanged = [
        "/?/topic/5/",
        "/?b=1&a=2&print",
        "/?a=2&b=1&print",
        "/aB",
        "/Ab",
        "/a?",
        "/a",
        "/a/",
        "/a//b",
        "/%7e%2F",
    ]
    unchanged += ["/?a[]=1|2&b=%zz+%20&&", "/?sid=7", "/a;v=1"]
    rewritten = {"/x/../c d?e f'": "/c%20d?e%20f%27", "/t?utm_source=a&id=1&fbclid=b#c": "/t?id=1"}
    rewritten |= {f"/s?sid={'a1' * 16}": "/s", f"/(S({'a1' * 12}))/n.aspx": "/n.aspx"}
    server = serve_site({"/": build_page(*unchanged, *rewritten), "*": "page"})
    workspace.write_site(server.url)
    workspace.run_site()
    assert sorted(server.paths) == sorted(["/", *unchanged, *rewritten.values()])


def test_canonicals_and_duplicates_are_annotated_and_stored(workspace, serve_site):
    server = serve_site({"/": build_page("/copy", "/a", "/a?print", "/h"), "/a": "same", "/copy": "same"})
    server.pages["/a?print"] = '<link rel="canonical" href="a">'
    server.pages["/h"] = MockResponse("h", headers={"Link": "</a>; rel=canonical"})
    workspace.write_site(server.url)
    workspace.run_site()
    annotations = {path: (url["canonical"], url["duplicate_of"]) for path, url in workspace.read_urls().items()}
    original = f"{server.url}/a"
    assert annotations == {
        "/": (None, None),
        "/a": (None, None),
        "/copy": (None, original),
        "/a?print": (original, None),
        "/h": (original, None),
    }
    assert len(workspace.read_pages()) == 5


def test_invalid_json_ld_block_is_counted_and_skipped(workspace, serve_site):
    blocks = ['{"name": "a"};', '{"name": "b\nb"}', '//<![CDATA[\n{"name": "c"}\n//]]>', '{"name": ', '{"name": "d"}']
    workspace.write_site(
        serve_site({"/": "".join(f'<script type="application/ld+json">{block}</script>' for block in blocks)}).url
    )
    workspace.run_site()
    (document,) = workspace.read_partition("parsed_docs")
    assert (document["structured"].count('"name"'), document["broken_structured"]) == (4, 1)
