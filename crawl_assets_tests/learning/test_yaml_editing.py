import codecs
import random

import pytest

from crawl_assets.core.errors import SiteFileError
from crawl_assets.learning.yaml_editing import YamlDocument

RULE = ("records", "a")

EDITS = {
    "scalar": ("records:\n  a:   h1  # é😀\n  b: x\n", RULE, "#t", "records:\n  a:   '#t'  # é😀\n  b: x\n"),
    "after non-ASCII text": ("# é😀\nrecords: {a: h1, b: x}", RULE, "a[b]", "# é😀\nrecords: {a: 'a[b]', b: x}"),
    "empty value": ("records:\n  a: # c\n", RULE, "h1", "records:\n  a: h1 # c\n"),
    "block scalar": ("records:\n  a: >\n    h1\n\n  b: x\n", RULE, "h2", "records:\n  a: h2\n\n  b: x\n"),
    "renamed key": (
        "records:\n  a:\n    css: h1 # c\n    type: money # d\n",
        RULE,
        {"xpath": "//b", "type": "money"},
        "records:\n  a:\n    xpath: //b # c\n    type: money # d\n",
    ),
    "removed block key": (
        "records:\n  a:\n    css: h1 # c\n    attr: x # d\n  b: x\n",
        RULE,
        {"css": "b"},
        "records:\n  a:\n    css: b # c\n  b: x\n",
    ),
    "removed flow keys": ("records: {a: {p: 1, q: 2, r: 3}}", RULE, {"q": 2}, "records: {a: {q: 2}}"),
    "added flow key": ("records: {b: x }", RULE, {"css": "p"}, "records: {b: x, a: {css: p} }"),
    "added block key": ("records:\n    b: x # c\n# d\n", RULE, "p", "records:\n    b: x # c\n    a: p\n# d\n"),
    "missing parent": ("urls:\n- x", RULE, "p", "urls:\n- x\nrecords:\n  a: p"),
    "empty parent": ("records: # c\n", RULE, "p", "records: # c\n  a: p\n"),
    "only comments": ("# c", RULE, "p", "# c\nrecords:\n  a: p\n"),
    "CRLF": ("urls: x\r\nrecords:\r\n  b: x\r\n", RULE, "p", "urls: x\r\nrecords:\r\n  b: x\r\n  a: p\r\n"),
    "appended item": ("follow:\n- a\nx: y\n", ("follow", 1), {"css": "b"}, "follow:\n- a\n- {css: b}\nx: y\n"),
    "single value to list": ("follow: a\n", ("follow", 1), "b", "follow:\n  - a\n  - b\n"),
    "key of an item": ("follow:\n  - css: a\n", ("follow", 0, "attr"), "b", "follow:\n  - css: a\n    attr: b\n"),
    "alias": ("x: &r {a: p, b: q}\nrecords: *r\n", RULE, "z", "x: &r {a: p, b: q}\nrecords:\n  a: z\n  b: q\n"),
    "merged key": ("x: &r {a: p}\nrecords: {<<: *r}\n", RULE, "z", "x: &r {a: p}\nrecords: {<<: *r, a: z}\n"),
}


@pytest.mark.parametrize(("text", "key_path", "value", "expected"), EDITS.values(), ids=EDITS)
def test_only_the_changed_value_is_rewritten(tmp_path, text, key_path, value, expected):
    document = YamlDocument(tmp_path / "a.yaml", text, text)
    document.set_value(key_path, value)
    assert document.text == expected


def test_random_edits_parse_to_the_values_that_were_set(tmp_path):
    generator = random.Random(1)
    scalars = ["h1", "#a", "a, b", "1.5e3", "tRue", "x\ny", "it's", r"\d+", "a: b", "null", "", 3, True, "é", "- a"]

    def generate_value(depth):
        kind = generator.choice(["scalar", "list", "dict", "dict"]) if depth else "scalar"
        if kind == "dict":
            return {key: generate_value(depth - 1) for key in generator.sample("pqrs", generator.randint(0, 3))}
        if kind == "list":
            return [generate_value(depth - 1) for _ in range(generator.randint(0, 3))]
        return generator.choice(scalars)

    document = YamlDocument(tmp_path / "a.yaml", "", "records:\n  a: x\n  z: y # end\n")
    for _ in range(150):
        value = generate_value(3)
        document.set_value(RULE, value, block_depth=generator.randint(0, 3))
        assert document.parse_values() == {"records": {"a": value, "z": "y"}}
        assert document.text.endswith("\n  z: y # end\n")


def test_an_edit_that_would_change_an_alias_is_refused(tmp_path):
    document = YamlDocument(tmp_path / "a.yaml", "", "records: &r {a: p}\nx: *r\n")
    with pytest.raises(SiteFileError, match=r"records\.a is part of a YAML anchor"):
        document.set_value(RULE, "z")


@pytest.mark.parametrize(
    ("bom", "codec"), [(b"", "utf-8"), (codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_BE, "utf-16-be"), (b"", "cp1252")]
)
def test_save_keeps_the_encoding_permissions_and_symbolic_link(tmp_path, bom, codec):
    target, link = tmp_path / "target.yaml", tmp_path / "link.yaml"
    text = "# le café préféré de l'été\r\nrecords: {a: h1}\r\n"
    target.write_bytes(bom + text.encode(codec))
    target.chmod(0o600)
    link.symlink_to(target)
    document = YamlDocument.load(link)
    document.set_value(RULE, "h2")
    document.save()
    assert target.read_bytes() == bom + text.replace("h1", "h2").encode(codec)
    assert link.is_symlink() and target.stat().st_mode & 0o777 == 0o600
    assert len(list(tmp_path.iterdir())) == 2


def test_save_does_not_overwrite_a_concurrent_edit(tmp_path):
    document = YamlDocument.load(tmp_path / "a.yaml")
    document.set_value(RULE, "h2")
    document.path.write_text("urls: x\n")
    with pytest.raises(SiteFileError, match="modified by another program"):
        document.save()
