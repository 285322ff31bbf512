"""The Dagster instance that `crawl` and its UI share."""

import fcntl
import os
from importlib.resources import files
from pathlib import Path

import dagster as dg


def prepare_dagster_home() -> Path:
    """$DAGSTER_HOME, or else .dagster in this directory, which follows ./dagster.yaml if there is one."""
    configured_home = os.environ.get("DAGSTER_HOME")
    home = Path(configured_home or ".dagster").expanduser().absolute()
    home.mkdir(parents=True, exist_ok=True)
    settings_path = home / "dagster.yaml"
    if not configured_home or not settings_path.exists():
        _write_if_changed(_read_project_or_default_file("dagster.yaml"), settings_path)
    return home


def open_instance(home: Path) -> dg.DagsterInstance:
    # Of two commands that create its databases at once, one would fail.
    with (home / "opening.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        return dg.DagsterInstance.from_config(str(home))


def prepare_workspace_file(home: Path) -> Path:
    if not Path("workspace.yaml").is_file():
        return _write_if_changed(_read_project_or_default_file("workspace.yaml"), home / "workspace.yaml")
    return Path("workspace.yaml").absolute()


def _read_project_or_default_file(name: str) -> bytes:
    return (Path(name) if Path(name).is_file() else files("crawl_assets.defs") / name).read_bytes()


def _write_if_changed(content: bytes, path: Path) -> Path:
    if not path.exists() or path.read_bytes() != content:
        temporary_path = path.with_suffix(f".{os.getpid()}")
        temporary_path.write_bytes(content)
        temporary_path.replace(path)
    return path
