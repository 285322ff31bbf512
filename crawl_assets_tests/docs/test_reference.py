"""Every example in the reference pages loads."""

import re

import pytest

from crawl_assets.tools.preview.page_preview import preview_page
from crawl_assets_tests.docs import examples

YAML_EXAMPLES = [
    block.text
    for page in ("rules.md", "site-files.md")
    for block in examples.parse_blocks(page)
    if block.language == "yaml" and not (block.file_name or "").startswith("_")
]
# Inline source examples, such as `{css: img, attr: alt}`.
FIELD_EXAMPLES = [
    field
    for page in ("rules.md", "migrating.md", "cookbook.md")
    for field in re.findall(
        r"`(\{(?:css|xpath|json|structured|article|carried|header|value|from): [^`…]*\})`", examples.read_page(page)
    )
]


@pytest.mark.parametrize("text", YAML_EXAMPLES, ids=range(len(YAML_EXAMPLES)))
def test_site_file_loads(workspace, text):
    workspace.environ |= dict.fromkeys(re.findall(r"\$\{(\w+)\}", text), "secret") | {
        "SLACK_WEBHOOK": "https://chat.example/"
    }
    for block in examples.parse_blocks("site-files.md"):
        if block.file_name:
            workspace.write_file(block.file_name, block.text)
    workspace.write_file("shop.txt", "https://shop.example/")
    workspace.write_file("shop.yaml", text)
    site = workspace.project.load_site("shop")
    assert site.settings.records or site.settings.follow or len(site.seeds) > 1


@pytest.mark.parametrize("field", FIELD_EXAMPLES)
def test_field_loads(workspace, field):
    workspace.write_site("https://shop.example/", f"records: {{items: {{fields: {{one: {field}}}}}}}")
    assert not workspace.project.load_site("site").settings.records["items"].fields["one"].is_blank


def test_hooks_run(workspace):
    [hooks] = [block.text for block in examples.parse_blocks("rules.md") if block.language == "python"]
    workspace.write_site("https://shop.example/")
    workspace.write_file("site.py", hooks)
    (html_path := workspace.path / "saved.html").write_text(
        "<table><tr class=store id=7 data-store=7><td>old town</table>"
    )
    preview = preview_page(workspace.project, "site", str(html_path))
    assert [record.values for record in preview.tables["stores"].records] == [{"id": "7", "name": "Old Town"}]
    assert [link.request for link in preview.links] == ['https://shop.example/api/store POST json {"id":"7"}']
