from crawl_assets.learning.stored_pages import StoredPages


def test_a_site_that_never_ran_has_no_pages(workspace):
    assert StoredPages(workspace.get_store()).requests == []


def test_current_and_earlier_bodies_are_loaded(workspace, serve_site):
    pages = {"/": "<a href=/a>a</a><a href=/b>b</a><a href=/missing>c</a>", "/a": "<p>1</p>", "/b": "<p>b</p>"}
    site = serve_site(pages)
    workspace.write_site(site.url)
    for version in "123":
        site.pages["/a"] = f"<p>{version}</p>"
        workspace.run_site(refetch=True)
    stored_pages = StoredPages(workspace.get_store())
    assert len(stored_pages.sample_requests(5)) == 3 and len(stored_pages.sample_requests(2)) == 2
    assert stored_pages.requests[0] == f"{site.url}/a"
    [current] = stored_pages.load_pages([f"{site.url}/a", f"{site.url}/missing"])
    assert (current.page.body, current.depth) == (b"<p>3</p>", 1)
    earlier_ids = stored_pages.list_earlier_body_ids([current.body_id], 5)[current.body_id]
    earlier_pages = stored_pages.load_earlier_pages(dict.fromkeys(earlier_ids, current))
    assert [earlier_pages[body_id].page.body for body_id in earlier_ids] == [b"<p>2</p>", b"<p>1</p>"]
    assert stored_pages.list_earlier_body_ids([current.body_id], 1) == {current.body_id: earlier_ids[:1]}
