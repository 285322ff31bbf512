"""Length-prefixed pickle messages over a socket, with few system calls and copies: each body passes twice."""

import mmap
import pickle
import socket
from contextlib import suppress
from typing import Any

_LENGTH_BYTES = 8
_BUFFER_BYTES = 4 << 20


class SocketChannel:
    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        with suppress(OSError):  # Some systems reject a size above their limit instead of capping it.
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
        self._buffer = memoryview(mmap.mmap(-1, _BUFFER_BYTES, mmap.MAP_PRIVATE))  # Takes memory only as it is used.

    def send(self, message: object) -> None:
        data = pickle.dumps(message, protocol=5)
        length = len(data).to_bytes(_LENGTH_BYTES)
        sent = self._socket.sendmsg([length, data])
        if sent < _LENGTH_BYTES + len(data):  # Interrupted by a signal.
            self._socket.sendall(memoryview(length + data)[sent:])

    def receive(self) -> Any:
        """Raise EOFError if the peer has closed. Requests and responses alternate, so at most one is in flight."""
        received = self._read_into(self._buffer)
        while received < _LENGTH_BYTES:
            received += self._read_into(self._buffer[received:])
        end = _LENGTH_BYTES + int.from_bytes(self._buffer[:_LENGTH_BYTES])
        buffer = self._buffer
        if end > len(buffer):
            buffer = memoryview(bytearray(end))
            buffer[:received] = self._buffer[:received]
        while received < end:
            received += self._read_into(buffer[received:end], socket.MSG_WAITALL)
        return pickle.loads(buffer[_LENGTH_BYTES:end])

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self._socket.close()

    def _read_into(self, buffer: memoryview, flags: int = 0) -> int:
        if byte_count := self._socket.recv_into(buffer, 0, flags):
            return byte_count
        raise EOFError
