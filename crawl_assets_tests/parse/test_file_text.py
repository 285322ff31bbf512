import io

import pytest
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure

from crawl_assets.core.errors import SiteFileError
from crawl_assets_tests.web_server import MockResponse, build_page


def build_pdf(*texts):
    with PdfPages(file := io.BytesIO(), metadata={"Title": "Annual report"}) as pages:
        for text in texts:
            (figure := Figure()).text(0.1, 0.5, text)
            pages.savefig(figure)
    return file.getvalue()


def test_documents_setting_enables_text_extraction(workspace, serve_site):
    report = build_pdf("Café sales", "Total: 42")
    pages = {
        "/": build_page("/report.pdf", "/get?id=1", "/notes.md", "/broken.pdf", "/photo"),
        "/report.pdf": MockResponse(report, type="application/pdf"),
        "/get?id=1": MockResponse(report, type="application/octet-stream"),
        "/notes.md": MockResponse("# Grüße".encode("latin-1"), type="text/markdown; charset=latin1"),
        "/broken.pdf": MockResponse(report[:200], type="application/pdf"),
        "/photo": MockResponse(b"\0", type="image/png"),
    }
    server = serve_site(pages)
    workspace.write_site(server.url)
    workspace.run_site()
    assert (
        list(workspace.read_pages()) == ["/"] and "`documents: true`" in workspace.read_urls()["/report.pdf"]["detail"]
    )

    rule = r"records: {totals: {match: report, fields: {total: {regex: 'Total: (\d+)', type: integer}}}}"
    workspace.write_site(server.url, f"documents: true\n{rule}")
    workspace.run_site()
    actual = {path: (row["title"], row["text"]) for path, row in workspace.read_pages().items() if path != "/"}
    expected_pdf = ("Annual report", "Café sales\n\nTotal: 42")
    assert actual == {"/report.pdf": expected_pdf, "/get?id=1": expected_pdf, "/notes.md": (None, "# Grüße")}
    assert [row["total"] for row in workspace.read_table("totals")] == [42]
    assert (
        "an unreadable PDF" in workspace.read_urls()["/broken.pdf"]["reason"]
        and workspace.read_urls()["/photo"]["reason"] == "type"
    )


def test_missing_extra_error_includes_install_command(workspace, monkeypatch):
    workspace.write_site("https://shop.example/", "documents: true")
    monkeypatch.setattr("crawl_assets.core.extras.find_spec", lambda name: None)
    with pytest.raises(SiteFileError, match=r"site\.yaml:2: .*`pip install pypdfium2`"):
        workspace.project.load_site("site")
