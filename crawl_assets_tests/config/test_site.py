import pytest
import turbohtml

RULES = """
follow: [{json: next, while: more, send: {json: {cursor: '{value}'}}}]
records: {products: {each: .card, key: sku, fields: {sku: .sku, name: {css: h1, from: page}}}}
"""


def test_fingerprints_are_stable(load_shop_site, monkeypatch):
    """A different key or value makes every existing site parse its stored bodies again."""
    monkeypatch.setattr(turbohtml, "__version__", "1.0.0")
    assert list(load_shop_site(RULES).fingerprints.to_dict().items()) == [
        ("documents", "86c9a6d5e7056b08"),
        ("links", "5617f7cea91563cc"),
        ("records", "853e48aea061fd13"),
        ("scope", "d5453e6f4bffb619"),
    ]


@pytest.mark.parametrize("site_yaml", ["", RULES], ids=["no rules", "rules"])
def test_turbohtml_upgrade_changes_all_fingerprints_except_scope(load_shop_site, monkeypatch, site_yaml):
    before = load_shop_site(site_yaml).fingerprints.to_dict()
    monkeypatch.setattr(turbohtml, "__version__", "99.0.0")
    after = load_shop_site(site_yaml).fingerprints.to_dict()
    assert [name for name in before if before[name] != after[name]] == ["documents", "links", "records"]
