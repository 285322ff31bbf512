from types import SimpleNamespace

import dagster as dg
import pytest

from crawl_assets.cli.repair import repair_site
from crawl_assets.defs.checks import build_check_results
from crawl_assets.learning.repair.broken_rule import BrokenRule
from crawl_assets.learning.repair.proposal import SiteFileEditor
from crawl_assets.tools.demo.shop import DEMO_PORT, DemoShop, serve_shop
from crawl_assets.tools.demo.site_file import render_demo_site_file, render_repaired_site_file
from crawl_assets.tools.status import get_site_status
from crawl_assets_tests.web_server import build_redirect


def get_notes(workspace, site="site"):
    return "\n".join(get_site_status(site, workspace.get_store(site).read_manifest(), "version", 0)["notes"])


def test_a_hold_includes_the_proposal_and_apply_ends_it(workspace, serve_site, capsys, monkeypatch):
    shop, webhook = DemoShop(), serve_site({"*": 200})
    path = workspace.project.seeds_directory / "site.yaml"
    workspace.write_file("_defaults.yaml", f"notify: {webhook.url}/hook")
    with serve_shop(shop) as base_url:
        workspace.write_file("site.yaml", original := render_demo_site_file(base_url))
        workspace.run_site()
        shop.is_redesigned = True
        report = workspace.run_site(refetch=True)
        expected = "products.brand: .brand -> .maker (gives the previous value on 24 of 24 pages)"
        assert report.is_held and expected in report.repair_lines
        assert expected in get_notes(workspace)
        keys = {dg.AssetCheckKey(dg.AssetKey("changes"), "fill_rate")}
        [check] = build_check_results(SimpleNamespace(selected_asset_check_keys=keys), report)
        assert expected in check.metadata["proposed repair"].text
        assert b"gives the previous value on 24 of 24 pages" in webhook.log[0].body
        with monkeypatch.context() as patch:
            patch.delattr("crawl_assets.pipeline.repair_proposal._compute_lines")
            assert workspace.run_site().repair_lines == report.repair_lines

        repair_site(workspace.project, "site", apply=False)
        assert "-      brand: .brand\n+      brand: .maker\n" in capsys.readouterr().out
        assert path.read_text() == original
        (workspace.project.seeds_directory / "_tests/site").mkdir(parents=True)
        repair_site(workspace.project, "site", apply=True)
        assert "`crawl test site --update`" in capsys.readouterr().err
        assert path.read_text() == render_repaired_site_file().replace(f"http://127.0.0.1:{DEMO_PORT}", base_url)
        report = workspace.run_site()
    assert report.is_published and not report.change_counts
    assert "crawl repair" not in get_notes(workspace)
    capsys.readouterr()
    repair_site(workspace.project, "site", apply=True)
    assert "no rule has stopped working" in capsys.readouterr().err


def test_a_failed_proposal_does_not_fail_the_run(workspace, serve_site, monkeypatch):
    monkeypatch.setattr("crawl_assets.learning.repair.page_history.read_site_sample", lambda site, store: None)
    site = serve_site({"/": "".join(f"<p class=row>Store {index}</p>" for index in range(20))})
    workspace.write_site(site.url, "records: {stores: {each: .row, key: name, fields: {name: ':scope'}}}")
    workspace.run_site()
    site.pages["/"] = site.pages["/"].replace("row", "store")
    report = workspace.run_site(refetch=True)
    assert report.is_held and not report.error
    assert any(note.startswith("no repair was proposed") for note in report.notes)


def test_rules_that_broke_several_bodies_ago_are_repaired_without_a_hold(workspace, serve_site):
    site = serve_site({"/": "<h1>Harbour Lamp</h1><p class=brand>Fernwick</p><p class=info>Brass</p>"})
    workspace.write_site(site.url, "records: {products: {fields: {brand: .brand, material: .info}}}")
    workspace.run_site()
    for day_count in range(3, 7):
        site.pages["/"] = (
            f"<h1>Harbour Lamp</h1><p class=maker>Fernwick<p class=info>Ships in {day_count} days.<p class=finish>Brass"
        )
        workspace.run_site(refetch=True, accept=True)
    repair_site(workspace.project, "site", apply=True)
    fields = workspace.project.load_site("site").settings.records["products"].fields
    assert (fields["brand"].css, fields["material"].css) == (".maker", ".finish")


def test_rejected_bodies_and_moved_pages_are_compared(workspace, serve_site):
    items = [{"id": name} for name in ("Harbour Lamp", "Alpine Kettle")]
    site = serve_site({"/api": {"items": items}, "/old": "<h1>Lamp</h1><p class=brand>Fernwick"})
    workspace.write_file(
        "site.yaml",
        f"""
        urls: [{site.url}/api, {site.url}/old]
        records:
          offers: {{match: /api, each: {{json: items}}, key: id, fields: {{id: {{json: id}}}}}}
          products: {{fields: {{brand: .brand}}}}
        """,
    )
    workspace.run_site()
    site.pages |= {
        "/api": {"results": items},
        "/old": build_redirect("/new", 301),
        "/new": "<h1>Lamp</h1><p class=maker>Fernwick",
    }
    workspace.run_site(refetch=True)
    repair_site(workspace.project, "site", apply=True)
    tables = workspace.project.load_site("site").settings.records
    assert (tables["offers"].each[0].json_, tables["products"].fields["brand"].css) == ("results", ".maker")


def apply_replacement(workspace, key_path, old_source, new_source):
    editor = SiteFileEditor(workspace.project.seeds_directory, "site", workspace.project.load_site("site").settings)
    editor.add_replacements([BrokenRule(key_path, "", old_source, new_source)])
    for document in editor.documents.values():
        document.save()
    return editor


@pytest.mark.parametrize(
    ("old", "key_path", "expected"),
    [
        ("follow: .old", ("follow", 0), "follow: .new"),
        ("follow: [a, {css: .old, to: /p/}]", ("follow", 1), "follow: [a, {css: .new, to: /p/}]"),
        ("follow: [{each: .old, css: a}]", ("follow", 0, "each", 0), "follow: [{each: .new, css: a}]"),
        ("follow: [a.next]", ("follow", 0), "follow: [{css: .new, paginate: true}]"),
    ],
)
def test_a_follow_rule_keeps_its_form_and_whether_it_paginates(workspace, old, key_path, expected):
    workspace.write_site("https://shop.example/", old)
    apply_replacement(workspace, key_path, {"css": ".old"}, {"css": ".new"})
    assert (workspace.project.seeds_directory / "site.yaml").read_text().endswith(expected)


@pytest.mark.parametrize("base_name", ["_defaults.yaml", "_shop.yaml"])
def test_an_inherited_rule_is_overridden_for_one_site(workspace, base_name):
    base = "vars: {shop: A}\nrecords: {products: {fields: {brand: .old, shop: {value: '${vars.shop}'}}}}"
    workspace.write_file(base_name, base)
    for name in ("site", "other"):
        workspace.write_site("https://shop.example/", "extends: _shop.yaml\n" * (base_name == "_shop.yaml"), name)
    editor = apply_replacement(workspace, ("records", "products", "fields", "brand"), {"css": ".old"}, {"css": ".new"})
    assert editor.overridden_files["records.products"].name == base_name
    assert (workspace.project.seeds_directory / base_name).read_text() == base
    assert "${vars.shop}" in (workspace.project.seeds_directory / "site.yaml").read_text()
    for name, selector in (("site", ".new"), ("other", ".old")):
        assert workspace.project.load_site(name).settings.records["products"].fields["brand"].css == selector
