"""The link for threads. Each call or wait borrows a socket, so there is no reader thread to lose in a fork."""

import os
import socket
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any

import hiredis

from taskqueue.errors import Unavailable
from taskqueue.store.address import CONNECT_SECONDS, REPLY_SECONDS, Address
from taskqueue.store.link import IDLE_SECONDS, RECONNECT_SECONDS, Command, T, Wake, pack, refusal, wake_in

_SPARE_CONNECTIONS = 8


class _Connection:
    def __init__(self, address: Address) -> None:
        self._reader = hiredis.Reader()
        self._socket = _connect(address)
        self._timeout = CONNECT_SECONDS
        if handshake := address.handshake():
            self.write(handshake)
            for _ in handshake:
                if isinstance(reply := self.read(REPLY_SECONDS), Exception):
                    raise refusal(reply, address)

    def __del__(self) -> None:
        # Only closed, never shut down: after a fork the parent still uses the same socket.
        if hasattr(self, "_socket"):
            self._socket.close()

    def write(self, commands: Iterable[Command]) -> None:
        self._set_timeout(REPLY_SECONDS)
        self._socket.sendall(pack(commands))

    def buffered(self) -> Any:
        """The next reply if it has arrived, else False."""
        try:
            return self._reader.gets()
        except hiredis.ProtocolError:
            raise ConnectionError("the server there does not speak the Redis protocol") from None

    def read(self, timeout: float) -> Any:
        while (reply := self.buffered()) is False:
            self._set_timeout(timeout)
            if not (data := self._socket.recv(65536)):
                raise ConnectionError("the server closed the connection")
            self._reader.feed(data)
        return reply

    def _set_timeout(self, timeout: float) -> None:
        if timeout != self._timeout:
            self._timeout = timeout
            self._socket.settimeout(timeout)


def _connect(address: Address) -> socket.socket:
    if address.path:
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.settimeout(CONNECT_SECONDS)
            connection.connect(address.path)
        except OSError:
            connection.close()
            raise
        return connection
    context = address.tls_context()
    host, port = address.endpoint()
    connection = socket.create_connection((host, port), CONNECT_SECONDS)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return context.wrap_socket(connection, server_hostname=host) if context else connection


class _Pool:
    """A borrower that fails or is interrupted never gives its connection back, which closes it."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self.spare: list[_Connection] = []
        self._pid = os.getpid()

    def borrow(self) -> _Connection:
        if self._pid != os.getpid():
            self.spare = []
            self._pid = os.getpid()
        try:
            return self.spare.pop()
        except IndexError:
            return _Connection(self.address)

    def give_back(self, connection: _Connection) -> None:
        if len(self.spare) < _SPARE_CONNECTIONS:
            self.spare.append(connection)


class _Subscription:
    def __init__(self, pool: _Pool, channels: Iterable[str], on_idle: Callable[[], Awaitable[None]]) -> None:
        self._pool = pool
        self._channels = set(channels)
        self._on_idle = on_idle
        self._connection: _Connection | None = None
        self._pid = os.getpid()
        self._heard = self._tended = time.monotonic()

    async def next(self, timeout: float | None) -> list[Wake]:
        deadline = float("inf") if timeout is None else time.monotonic() + timeout
        while True:
            remaining = max(deadline - time.monotonic(), 0.001)
            try:
                if wakes := self._receive(min(remaining, IDLE_SECONDS)):
                    return wakes
            except (OSError, Unavailable):
                self._connection = None
                time.sleep(min(remaining, RECONNECT_SECONDS))
            now = time.monotonic()
            if now >= deadline:
                return []
            if now - self._tended >= IDLE_SECONDS:
                self._tended = now
                await self._on_idle()

    def _receive(self, timeout: float) -> list[Wake]:
        if self._connection is None:
            self._connection = self._pool.borrow()
            self._connection.write([("SUBSCRIBE", *self._channels)])
            self._heard = time.monotonic()
        try:
            reply = self._connection.read(timeout)
        except TimeoutError:
            if (silence := time.monotonic() - self._heard) > 2 * REPLY_SECONDS:
                raise
            if silence > REPLY_SECONDS:
                self._connection.write([("PING",)])
            return []
        self._heard = time.monotonic()
        wakes = []
        while reply is not False:
            if (wake := wake_in(reply, self._pool.address)) and wake[0] in self._channels:
                wakes.append(wake)
            reply = self._connection.buffered()
        return wakes

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection and self._pid == os.getpid():
            try:
                connection.write([("UNSUBSCRIBE",)])
            except OSError:
                return
            self._pool.give_back(connection)


class BlockingLink:
    def __init__(self, address: Address) -> None:
        self.address = address
        self._callers = _Pool(address)
        self._listeners = _Pool(address)

    async def send(self, commands: Sequence[Command], patience: float = 0) -> list[Any]:
        connection = self._callers.borrow()
        try:
            connection.write(commands)
            replies = [connection.read(REPLY_SECONDS + patience) for _ in commands]
        except OSError:
            self._callers.spare = []  # They lead to the same place.
            raise
        self._callers.give_back(connection)
        return replies

    def subscribe(self, channels: Iterable[str], on_idle: Callable[[], Awaitable[None]]) -> _Subscription:
        return _Subscription(self._listeners, channels, on_idle)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def offload(self, work: Callable[[], T]) -> T:
        return work()

    def drop_connections(self) -> None:
        self._callers.spare = []
        self._listeners.spare = []
