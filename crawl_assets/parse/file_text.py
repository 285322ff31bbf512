"""Text extraction from PDFs and text files, for sites that set `documents`."""

from contextlib import closing
from dataclasses import replace

from crawl_assets.parse.page import BadBody, Page

TEXT_TYPES = ("text/markdown", "text/x-markdown", "text/x-rst", "text/csv", "text/tab-separated-values")
# PDFs are detected by content, since servers send them with any of these media types.
DOCUMENT_TYPES = (*TEXT_TYPES, "application/pdf", "application/x-pdf", "application/octet-stream", "binary/")


def convert_to_text_page(page: Page) -> tuple[Page, str | None] | None:
    """Return a PDF or text file as a plain-text page, with its title. Return None for other content."""
    content_type = page.headers.get("content-type", "").lower()
    if page.body[:1024].lstrip().startswith(b"%PDF-"):
        text, title = _extract_pdf_text(page.body)
        headers = {**page.headers, "content-type": "text/plain; charset=utf-8"}
        return replace(page, body=text.encode(errors="replace"), headers=headers), title
    if content_type.startswith(TEXT_TYPES):
        return replace(page, headers={**page.headers, "content-type": f"text/plain;{content_type}"}), None
    return None


def _extract_pdf_text(content: bytes) -> tuple[str, str | None]:
    import pypdfium2

    texts = []
    try:
        with closing(pypdfium2.PdfDocument(content)) as pdf:
            for page in pdf:
                with closing(page), closing(page.get_textpage()) as text:
                    texts.append(text.get_text_bounded())
            title = " ".join(pdf.get_metadata_value("Title").split())
    except pypdfium2.PdfiumError as error:
        raise BadBody(f"an unreadable PDF: {error}") from None
    # PDFium inserts these markers where it joined a hyphenated word.
    return "\n\n".join(texts).replace("\r\n", "\n").replace("\x02", "").replace("\ufffe", "").strip(), title or None
