"""What a run writes to standard error: failures and its own few lines. The UI has every event."""

import json
import logging
import os
import sys
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import dagster as dg

from crawl_assets.core.formatters import sanitize_text
from crawl_assets.defs.project_resource import ProjectResource, shared_run_context

LOG_FORMAT_VARIABLE = "CRAWL_LOG_FORMAT"
# Dagster uses a logger only in runs whose config names it.
CONSOLE_RUN_CONFIG: dict[str, Any] = {"loggers": {"console": {}}}


def get_run_config(project: ProjectResource) -> dict[str, Any]:
    """Another Dagster project may have no logger named `console`."""
    return CONSOLE_RUN_CONFIG if project.is_standalone else {}


class _LineFormatter(logging.Formatter):
    def __init__(self, run_id: str | None) -> None:
        super().__init__()
        self._run_id = run_id

    def format(self, record: logging.LogRecord) -> str:
        meta = getattr(record, "dagster_meta", {})
        event = meta.get("dagster_event")
        message = (event and describe_failure([event])) or meta.get("orig_message") or record.getMessage()
        timestamp = datetime.fromtimestamp(record.created, UTC)
        if os.environ.get(LOG_FORMAT_VARIABLE) != "json":
            return sanitize_text(f"{timestamp:%Y-%m-%d %H:%M:%S} run {str(self._run_id)[:8]}: {message}")
        line = {
            "time": timestamp.isoformat(),
            "level": record.levelname.lower(),
            "event": "message",
            "run": self._run_id,
        }
        return json.dumps(line | {"message": message} | getattr(record, "crawl_event", {}))


@dg.logger(
    config_schema={},
    description="Failures and each run's outcome, as text or, with CRAWL_LOG_FORMAT=json, as JSON lines.",
)
def console(context: dg.InitLoggerContext) -> logging.Logger:
    logger = logging.Logger("crawl", logging.INFO)
    if shared_run_context.get():  # The `crawl` command reports by itself.
        logger.addHandler(logging.NullHandler())
        return logger
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_LineFormatter(context.run_id))
    handler.addFilter(_is_not_redundant)
    logger.addHandler(handler)
    return logger


def _is_not_redundant(record: logging.LogRecord) -> bool:
    """After a step's failure, Dagster names each step that it leaves out, and then tells the failure again."""
    meta = getattr(record, "dagster_meta", {})
    if event := meta.get("dagster_event"):
        return not getattr(event.event_specific_data, "first_step_failure_event", None)
    return not meta.get("orig_message", "").startswith("Dependencies for step ")


def describe_failure(events: Sequence[dg.DagsterEvent]) -> str | None:
    """The first failure: its description if it has one, or else its traceback."""
    for event in events:
        if error := getattr(event.event_specific_data, "error", None):
            cause = error
            while cause and cause.cls_name != "Failure":
                cause = cause.cause
            return str(cause.message.partition("Failure: ")[2].strip() if cause else error.to_string())
    return None
