import pytest

from crawl_assets.config.site_files import hash_site_files, list_site_files
from crawl_assets_tests.web_server import build_page

BASE = """
urls: ['https://api.example/${vars.account}/stores?brand=${vars.brand}']
vars: {brand: Unknown}
exclude: base
headers: {A: base, B: base}
records: {stores: {fields: {brand: {value: '${vars.brand}'}}}}
"""


def test_site_inherits_from_bases_in_order(load_shop_site):
    site = load_shop_site(
        {
            "_defaults.yaml": "exclude: default\ndelay: 9s\nvars: {account: a1}",
            "_base.yaml": BASE,
            "_left.yaml": "extends: _base.yaml\nheaders: {A: left}\nconcurrency: 3",
            "_right.yaml": "extends: [./_base.yaml, _defaults.yaml]\nconcurrency: 4",
            "shop.yaml": "extends: [_left.yaml, _right.yaml]\nvars: {brand: 'A&B #1'}\nexclude: own",
        }
    )

    assert [seed.request for seed in site.seeds] == ["https://api.example/a1/stores?brand=A%26B%20%231"]
    assert site.settings.records["stores"].fields["brand"].value == "A&B #1"
    assert site.settings.exclude == ["default", "base", "own"]
    assert site.settings.headers == {"A": "left", "B": "base"}
    assert (site.settings.concurrency, site.settings.delay) == (4, 9)


@pytest.mark.parametrize(
    ("variables", "template", "literal"),
    [
        ("{n: 5}", "concurrency: ${vars.n}\ndelay: ${vars.n}s", "concurrency: 5\ndelay: 5s"),
        ("{n: 2024}", "follow: {to: '${vars.n}'}", "follow: {to: '2024'}"),
        ("{n: [a, b]}", "exclude: ${vars.n}", "exclude: [a, b]"),
        ("{n: X-A, m: 1.10}", "headers: {'${vars.n}': '${vars.m}'}", "headers: {X-A: '1.10'}"),
        ("{n: 'a: [b', m: '${vars.n}]'}", "contact: ${vars.m}", "contact: 'a: [b]'"),
        ("{n: a.example/b, m: c=1&d=2}", "urls: ${vars.n}?${vars.m}", "urls: a.example/b?c=1&d=2"),
        ("{n: '${KEY}', m: '{1..2}'}", "urls: a.example?k=${vars.n}&p=${vars.m}", "urls: a.example?k=${KEY}&p={1..2}"),
        (
            "{n: 7, m: '7', o: 007, p: true}",
            "urls: {url: a.example, json: {a: ['${vars.n}', '${vars.m}', '${vars.o}', '${vars.p}']}}",
            "urls: {url: a.example, json: {a: [7, '7', '007', true]}}",
        ),
    ],
)
def test_variable_equals_its_literal_value(load_shop_site, variables, template, literal):
    site, expected = (load_shop_site(text, KEY="k") for text in (f"vars: {variables}\n{template}", literal))

    assert (site.settings, site.seeds) == (expected.settings, expected.seeds)


def test_overridden_setting_needs_no_variable(load_shop_site):
    site = load_shop_site({"_base.yaml": BASE, "shop.yaml": "extends: _base.yaml\nurls: shop.example"})

    assert [seed.request for seed in site.seeds] == ["https://shop.example/"]


DOUBLING_VARIABLES = "".join(f"  v{n}: ${{vars.v{n + 1}}}${{vars.v{n + 1}}}\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("extends: _base.yaml", "seeds/_base.yaml:2: ${vars.account} has no value; add `vars: {account: VALUE}`"),
        ("extends: _base.yaml\nvars: {acount: a}", "_base.yaml:2: ${vars.account} has no value; did you mean 'acount'"),
        ("extends: _base.yaml\nvars: {account: a, brnad: b}", "shop.yaml:2: vars: nothing uses 'brnad'; did you"),
        ("extends: _base.yaml\nvars: {account: [a]}", "_base.yaml:2: ${vars.account} is a list or a block"),
        ("extends: _loop.yaml", "_loop.yaml:2: extends: the files form a cycle: shop.yaml -> _loop.yaml -> shop.yaml"),
        ("\nextends: base", "shop.yaml:2: extends: there is no file seeds/base; did you mean '_base.yaml'?"),
        ("extends: base.yaml", "did you mean '_base.yaml'?"),
        ("extends: {a: b}", "shop.yaml:1: extends: write the name of a local file"),
        ("extend: _base.yaml", "did you mean 'extends'?"),
        ("vars: [a]", "shop.yaml:1: vars: write a block"),
        ("vars: {a: '${vars.b}', b: 'x${vars.a}'}\ncontact: ${vars.a}", "shop.yaml:1: vars: the variables form a"),
        ("contact: ${var.a}", "shop.yaml:1: write a variable as ${vars.NAME}"),
        ("vars: {a: b}\nca_file: ${vars.a}", "shop.yaml:2: filter_file and ca_file cannot contain a variable"),
        (f"contact: ${{vars.v0}}\nvars:\n{DOUBLING_VARIABLES}  v40: {'x' * 9999}", "shop.yaml:1: the variables expand"),
    ],
    ids=range(14),
)
def test_error_names_file_and_line(get_load_error, text, expected):
    assert expected in get_load_error({"_base.yaml": BASE, "_loop.yaml": "\nextends: shop.yaml", "shop.yaml": text})


def test_edit_changes_version_of_dependent_sites_only(write_seed_files):
    def get_versions(files):
        directory = write_seed_files(files)
        return {name: hash_site_files(directory, paths) for name, paths in list_site_files(directory).items()}

    files = {"a.yaml": "extends:\r\n  - _middle.yaml".encode("utf-16"), "b.yaml": "# extends: _middle.yaml"}
    versions = [get_versions(files | {"_middle.yaml": "{extends: _base.yaml}"})]
    for edit in [
        {"_base.yaml": "filter_file: rules.txt"},
        {"rules.txt": "+."},
        {"_base.py": "import _prices"},
        {"_prices.py": "RATE = 1"},
    ]:
        versions.append(get_versions(edit))

    assert [list(version) for version in versions] == [["a", "b"]] * 5
    assert [len({version[name] for version in versions}) for name in "ab"] == [5, 1]


def test_site_overrides_single_hooks_of_its_base(workspace, serve_site):
    workspace.write_file("_base.yaml", f"urls: {serve_site({'/': build_page()}).url}")
    hooks = "LABEL = {!r}\ndef extract(page): yield 'items', {{'label': LABEL}}\ndef links(page): return ['/base']"
    workspace.write_file("_base.py", hooks.format("base"))
    workspace.write_file("plain.yaml", "extends: _base.yaml")
    workspace.write_file("own.yaml", "extends: _base.yaml")
    workspace.write_file("own.py", "import _base\n_base.LABEL = 'own'\ndef links(page): return ['/own']")

    for name, label in [("own", "own"), ("plain", "base")]:
        workspace.run_site(name)
        assert [row["label"] for row in workspace.read_table("items", name)] == [label]
        assert set(workspace.read_urls(name)) >= {"/", f"/{label}"}
    assert "/base" not in workspace.read_urls("own")

    workspace.write_file("_base.py", hooks.format("edited"))
    workspace.run_site("plain")
    assert [row["label"] for row in workspace.read_table("items", "plain")] == ["edited"]
