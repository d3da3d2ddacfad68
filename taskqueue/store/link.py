"""What the store needs from a transport.

Everything above this is written once, as coroutines. Over the asyncio link they suspend. Over the
blocking link they never do, so `run_blocking` drives them with no event loop.
"""

from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from typing import Any, Protocol, TypeVar

import hiredis

from taskqueue.errors import InvalidInput, NewerFormat, StoreFull, TaskNotFound, TaskQueueError, Unavailable
from taskqueue.store.address import Address

T = TypeVar("T")
Command = tuple[Any, ...]
Wake = tuple[str, bytes]
"""A channel and its message. An empty message only says that something may have changed."""

IDLE_SECONDS = 1.0
"""How often a waiting client runs the reconciler's round and checks its subscription."""
RECONNECT_SECONDS = 0.2


class Subscription(Protocol):
    async def next(self, timeout: float | None) -> list[Wake]:
        """The wake-ups since the last call; none if the timeout passes first.

        Each channel also wakes once whenever its subscription is confirmed, at first and after any
        reconnection. A reader that looks again on each wake-up therefore misses nothing.
        """

    def close(self) -> None: ...


class Link(Protocol):
    address: Address

    async def send(self, commands: Sequence[Command], patience: float = 0) -> list[Any]:
        """One reply per command, errors included. Raises OSError if the connection fails."""

    def subscribe(self, channels: Iterable[str], on_idle: Callable[[], Awaitable[None]]) -> Subscription: ...

    async def sleep(self, seconds: float) -> None: ...

    async def offload(self, work: Callable[[], T]) -> T:
        """Runs blocking work without holding up an event loop."""

    def drop_connections(self) -> None: ...


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as finished:
        result: T = finished.value
        return result
    coroutine.close()
    raise RuntimeError("Code that runs over the blocking link awaited the event loop.")


def pack(commands: Iterable[Command]) -> bytes:
    return b"".join(map(hiredis.pack_command, commands))


def wake_in(reply: Any, address: Address) -> Wake | None:
    if isinstance(reply, hiredis.ReplyError):
        raise refusal(reply, address)
    if reply[0] == b"message":
        return reply[1].decode(), reply[2]
    return (reply[1].decode(), b"") if reply[0] == b"subscribe" else None


def unreachable(error: OSError, address: Address) -> TaskQueueError:
    if detail := getattr(error, "verify_message", None):
        return TaskQueueError(
            f"The TLS certificate of {address} was not trusted: {detail.rstrip('.')}. "
            "Name its authority's file with ?ssl_ca_certs=/path/ca.pem, and use the host name that it was issued for."
        )
    cause = error.strerror or str(error) or "no answer in time"
    return Unavailable(f"Cannot reach Redis at {address}: {cause}. Check that it is running and that the url is right.")


def refusal(error: Exception, address: Address) -> TaskQueueError:
    """Translates an error reply."""
    code, _, detail = str(error).partition(" ")
    match code:
        case "TQ_NOT_FOUND":
            return TaskNotFound(f"No task has the id {detail!r}. It may have expired or been removed; list the tasks.")
        case "TQ_INVALID":
            return InvalidInput(detail)
        case "TQ_NEWER":
            return NewerFormat(f"A newer release of taskqueue wrote this data: {detail}. Upgrade agent-taskqueue.")
        case "OOM":
            return StoreFull(
                f"Redis at {address} is at its memory limit, so nothing new was stored. "
                "Remove finished tasks, shorten cleanup_after_seconds or raise maxmemory."
            )
        case "WRONGPASS" | "NOAUTH":
            return TaskQueueError(
                f"Redis at {address} refused the login: the user or password is wrong or missing. "
                "Put them in the url: redis://user:password@host."
            )
        case "LOADING" | "READONLY" | "MASTERDOWN" | "BUSY" | "NOREPLICAS" | "MISCONF" | "UNBLOCKED":
            return Unavailable(f"Redis at {address} cannot take writes just now: {error}")
        case _ if code == "NOPERM" or "ACL failure" in detail:
            return TaskQueueError(f"The Redis user lacks a permission: {error}. See the ACL rule in the security page.")
    return TaskQueueError(f"Redis at {address} refused a command: {error}. It must be Redis 7 or Valkey 8, or later.")
