import random
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from crawl_assets.processing.socket_channel import SocketChannel


def test_messages_round_trip_until_eof():
    sender, receiver = map(SocketChannel, socket.socketpair())
    with closing(receiver), ThreadPoolExecutor() as executor:
        for size in (0, 1, 70_000, (4 << 20) - 20, 4 << 20, 9 << 20, 5):
            message = random.Random(size).randbytes(size)
            future = executor.submit(receiver.receive)
            sender.send(message)
            assert future.result(timeout=20) == message
        sender.close()
        with pytest.raises(EOFError):
            receiver.receive()
