"""Entry point of a worker process. It serves calls on one socket and exits at EOF, so it never outlives its run."""

import signal
import socket
import sys
import traceback
from contextlib import suppress

from crawl_assets.core.process_tuning import tune_process
from crawl_assets.core.resource_limits import enable_stack_dump, exit_out_of_memory, limit_memory
from crawl_assets.processing.socket_channel import SocketChannel


def serve_calls(channel: SocketChannel, dump_descriptor: int) -> None:
    """If a limit or a crash ends the process, its stack is written to `dump_descriptor`."""
    enable_stack_dump(dump_descriptor)
    try:
        _serve_until_closed(channel)
    except MemoryError as error:
        exit_out_of_memory(error, dump_descriptor)


def _serve_until_closed(channel: SocketChannel) -> None:
    from crawl_assets.config.settings import get_memory_limit
    from crawl_assets.processing.body_parser import BodyParser

    body_parsers: dict[str, BodyParser] = {}
    while True:
        site_name, site, method, arguments = channel.receive()
        try:
            if site is not None:
                limit_memory(get_memory_limit(site.settings))
                body_parsers[site_name] = BodyParser(site)
            result, formatted_traceback = getattr(body_parsers[site_name], method)(*arguments), None
        except MemoryError:
            raise
        except Exception:
            result, formatted_traceback = None, traceback.format_exc()
        signal.alarm(0)
        channel.send((result, formatted_traceback))


if __name__ == "__main__":
    tune_process()
    with suppress(EOFError, ConnectionError):
        serve_calls(SocketChannel(socket.socket(fileno=int(sys.argv[1]))), int(sys.argv[2]))
