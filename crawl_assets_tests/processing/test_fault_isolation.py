from crawl_assets_tests.web_server import build_page


def test_worker_crash_fails_only_one_page(workspace, serve_site):
    paths = [f"/{n}" for n in range(8)]
    server = serve_site({"/": build_page(*paths), "*": lambda request: build_page(text=request.path)})
    workspace.write_site(server.url, "concurrency: 8")
    workspace.write_file(
        "site.py",
        """
        import os, signal

        def extract(page):
            if b"<title>/3<" in page.body:
                os.kill(os.getpid(), signal.SIGKILL)
            yield "titles", {"title": page.html.css_first("title").text()}
        """,
    )
    for _ in range(2):
        assert workspace.run_site(refetch=True).is_successful
        assert len(workspace.read_table("titles")) == 8
        assert workspace.read_urls()["/3"]["reason"] == "parsing the page crashed (exit code -9)"
    server.pages["/3"] = build_page()
    workspace.run_site(refetch=True)
    assert len(workspace.read_table("titles")) == 9


def test_worker_handles_large_page_after_small_page(workspace, serve_site):
    texts = ["small", "small too", "wide " * 1_000_000, "small again", "broad " * 1_000_000]
    pages = {f"/{number}": build_page(f"/{number + 1}", text=text) for number, text in enumerate(texts)}
    workspace.write_site(serve_site(pages).url + "/0")

    workspace.run_site()

    assert [row["error"] for row in workspace.read_partition("fetched_pages") if row["status"] == 200] == [None] * 5
