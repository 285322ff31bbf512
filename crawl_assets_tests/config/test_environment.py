import os

import pytest

from crawl_assets.config.environment import encode_overrides, load_env_file, read_env_file
from crawl_assets.config.project import Project
from crawl_assets.core.errors import CrawlError


@pytest.fixture
def env_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", {"KEY": "real"})
    return tmp_path / ".env"


def test_real_environment_takes_precedence(env_file):
    env_file.write_bytes(b"\xef\xbb\xbfexport CRAWLBASE=data # comment\r\nKEY=file\r\nPASSWORD='a#b $c'\r\n")
    project = Project.from_environment()
    assert project.crawlbase.file_store.location == str(env_file.with_name("data"))
    assert "PASSWORD" not in os.environ

    load_env_file()
    for environ in (os.environ, project.environ):
        assert (environ["KEY"], environ["PASSWORD"]) == ("real", "a#b $c")


def test_real_value_is_restored_after_dagster_loads_file(env_file):
    env_file.write_text("KEY=file")
    os.environ.update(encode_overrides(os.environ), KEY="file")

    assert Project.from_environment().environ["KEY"] == "real"


@pytest.mark.parametrize(
    ("content", "expected"),
    [(b"A=1\n\n\nB='hunter2", r"^\.env:4: write NAME=value, and close any quote$"), (b"\xff\xfeA\0", "not UTF-8")],
)
def test_malformed_file_is_refused(env_file, content, expected):
    env_file.write_bytes(content)
    with pytest.raises(CrawlError, match=expected):
        read_env_file()
