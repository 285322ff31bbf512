"""`python -m dagster` for `crawl ui`, which passes on a Ctrl-C that a terminal has also sent here.

Dagster would take the echo for a second Ctrl-C, and abort its shutdown.
"""

import runpy
import signal
import time

import dotenv

_DUPLICATE_WINDOW_SECONDS = 3


def _ignore_duplicate_interrupts() -> None:
    last = float("-inf")

    def handle_interrupt(*_: object) -> None:
        nonlocal last
        if time.monotonic() > last + _DUPLICATE_WINDOW_SECONDS:
            last = time.monotonic()
            raise KeyboardInterrupt

    signal.signal(signal.SIGINT, handle_interrupt)


if __name__ == "__main__":
    _ignore_duplicate_interrupts()
    # `crawl ui` has loaded `.env`. Dagster would load it again, and replace DAGSTER_HOME.
    vars(dotenv)["dotenv_values"] = lambda path: {}
    runpy.run_module("dagster", run_name="__main__")
