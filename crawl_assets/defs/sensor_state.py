"""State that the sensors and the schedule share, in the Dagster instance's key-value table.

A cursor cannot hold it: it belongs to one sensor, a failed tick does not save it, and a schedule has none.
"""

import json
from collections.abc import Iterable
from typing import Any

import dagster as dg

from crawl_assets.config.project import Project
from crawl_assets.core.fingerprint import compute_fingerprint


def read_states(instance: dg.DagsterInstance, project: Project, names: Iterable[str]) -> dict[str, Any]:
    """Return the value of each of `names` that was written."""
    prefix = _get_key_prefix(project)
    values = instance.daemon_cursor_storage.get_cursor_values({prefix + name for name in names})
    return {key.removeprefix(prefix): json.loads(value) for key, value in values.items()}


def read_state(instance: dg.DagsterInstance, project: Project, name: str) -> dict[str, Any]:
    return dict(read_states(instance, project, [name]).get(name, {}))


def write_state(instance: dg.DagsterInstance, project: Project, name: str, value: dict[str, Any]) -> None:
    instance.daemon_cursor_storage.set_cursor_values({_get_key_prefix(project) + name: json.dumps(value)})


def _get_key_prefix(project: Project) -> str:
    # Several projects can share an instance.
    return f"crawl_assets/{compute_fingerprint(str(project.seeds_directory.absolute()))}/"
