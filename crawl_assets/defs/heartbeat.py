"""A tag that a live run keeps updating. Dagster itself cannot tell that a run's machine has died."""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import dagster as dg

from crawl_assets.defs.crawl_runs import CRAWL_RUN_TAGS
from crawl_assets.storage.process_identity import get_process_identity

HEARTBEAT_TAG = ".dagster/crawl_heartbeat"  # Tags with this prefix are hidden in the UI.
HEARTBEAT_SECONDS = 15


@contextmanager
def send_heartbeats(instance: dg.DagsterInstance, run_id: str) -> Iterator[None]:
    has_ended = threading.Event()

    def send_heartbeat() -> None:
        heartbeat = {"at": time.time(), "run": run_id, **get_process_identity()}
        instance.add_run_tags(run_id, {**CRAWL_RUN_TAGS, HEARTBEAT_TAG: json.dumps(heartbeat)})

    def repeat_heartbeat() -> None:
        while not has_ended.wait(HEARTBEAT_SECONDS):
            with suppress(Exception):  # A busy database costs one heartbeat.
                send_heartbeat()

    send_heartbeat()
    thread = threading.Thread(target=repeat_heartbeat, name="heartbeat", daemon=True)
    thread.start()
    try:
        yield
    finally:
        has_ended.set()
        thread.join()
