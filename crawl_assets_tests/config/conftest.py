from pathlib import Path

import pytest

from crawl_assets.config.loader import load_site
from crawl_assets.core.errors import SiteFileError


@pytest.fixture
def write_seed_files(tmp_path, monkeypatch):
    """Return a function that writes files to `seeds/` in the working directory, and returns that path."""
    monkeypatch.chdir(tmp_path)

    def write_files(files):
        directory = Path("seeds")
        directory.mkdir(exist_ok=True)
        for name, content in files.items():
            (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return directory

    return write_files


@pytest.fixture
def load_shop_site(write_seed_files):
    """Return a function that loads the site `shop` from `files`. A string is its YAML, and gets a default seed."""

    def load_files(files, **environ):
        if isinstance(files, str):
            files = {"shop.yaml": files, "shop.txt": "https://shop.example/"}
        return load_site(write_seed_files(files), "shop", environ)

    return load_files


@pytest.fixture
def get_load_error(load_shop_site):
    """Return a function that loads invalid `files` and returns the error message."""

    def get_message(files, **environ):
        with pytest.raises(SiteFileError) as error_info:
            load_shop_site(files, **environ)
        return str(error_info.value)

    return get_message
