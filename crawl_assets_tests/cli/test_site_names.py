"""Error messages for unknown site names."""

import pytest

URL = "http://127.0.0.1:1/"


@pytest.mark.parametrize(
    ("command", "suggestion"),
    [
        ("run seeds/shop.yaml", "did you mean 'shop'?"),
        ("run shop.yaml --dry-run", "did you mean 'shop'?"),
        (f"run {URL}", "`crawl add URL`"),
        (f"try {URL}", "`crawl try SITE URL`"),
        ("export shpo products", "did you mean 'shop'?"),
        ("status shpo", "did you mean 'shop'?"),
        ("pause shpo", "did you mean 'shop'?"),
        ("clean shpo", "did you mean 'shop'?"),
        ("backfill shpo", "did you mean 'shop'?"),
        ("export shop products", "`crawl run shop` crawls it"),
        ("run beside", "move beside.yaml into seeds/"),
    ],
)
def test_unknown_site_error_has_suggestion(workspace, command, suggestion):
    workspace.write_site(URL, name="shop")
    (workspace.path / "beside.yaml").write_text(f"urls: [{URL}]")

    assert suggestion in workspace.run_command(*command.split(), code=1).stderr
    assert not (workspace.path / "crawlbase").exists()


@pytest.mark.parametrize("command", ["run", "run shop", "status shop"])
def test_command_in_seeds_directory_suggests_parent(workspace, command):
    workspace.write_site(URL, name="shop")
    workspace.path = workspace.project.seeds_directory

    assert "from the parent directory" in workspace.run_command(*command.split(), code=1).stderr
    assert not (workspace.path / "crawlbase").exists()


def test_unknown_site_does_not_stop_other_sites(workspace, serve_site):
    workspace.write_site(serve_site({"/": "ok"}).url)

    assert "did you mean 'site'?" in workspace.run_command("run", "site", "seeds/site.yaml", code=1).stderr
    assert list(workspace.read_pages()) == ["/"]
