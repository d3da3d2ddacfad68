"""Following a task's output as it is written."""

import contextlib
from collections.abc import AsyncGenerator, Callable
from typing import NamedTuple

from taskqueue.client.context import Context, remaining
from taskqueue.client.reading import READ_BYTES, gap_marker
from taskqueue.errors import Unavailable
from taskqueue.store import tasks
from taskqueue.text.terminal import Cleaner, whole_start

_PARTIAL_LINE_SECONDS = 0.05


class Chunk(NamedTuple):
    data: bytes
    offset: int
    dropped: int = 0
    """Bytes missing just before this chunk."""
    new_attempt: int = 0
    """Set on the first chunk of a retry."""


async def follow_chunks(
    context: Context,
    task_id: str,
    offset: int,
    *,
    attempt: int | None = None,
    deadline: float | None = None,
    pause_after: Callable[[], float | None] = lambda: None,
    limit: int = READ_BYTES,
) -> AsyncGenerator[Chunk, None]:
    """Raw output until the task is final, or one attempt's if that is named. Raises TimeoutError at the deadline.

    An empty chunk says that nothing came for `pause_after()` seconds.
    """
    store, only, retry = context.store, attempt, 0
    with store.listening([tasks.output_channel(task_id), tasks.ending_channel(task_id)]) as subscription:
        while True:
            try:
                piece = await store.outlasting(
                    lambda: tasks.read_output(store, task_id, offset, limit, attempt),  # noqa: B023
                    deadline,
                )
            except Unavailable as error:
                if not store.reached:
                    raise
                raise TimeoutError from error
            attempt = piece.attempt
            if piece.data or piece.offset > offset or retry:
                yield Chunk(piece.data, piece.offset, max(piece.offset - offset, 0), retry)
                offset, retry = piece.offset + len(piece.data), 0
            if offset < piece.size:
                if remaining(deadline) == 0 and not piece.attempt_over and piece.size - offset > 16 * limit:
                    raise TimeoutError
                continue
            if piece.attempt_over and not only and attempt < piece.latest_attempt:
                offset, attempt, retry = 0, attempt + 1, attempt + 1
                continue
            if piece.task_over or (only and piece.attempt_over):
                return

            must_read = False
            while not must_read:
                if (left := remaining(deadline)) == 0:
                    raise TimeoutError
                pause = pause_after()
                wakes = await subscription.next(left if pause is None else min(pause, left or pause))
                if not wakes and pause is not None:
                    yield Chunk(b"", offset)
                for _, message in wakes:
                    written = tasks.written_in(message)
                    if written and written[:2] == (attempt, offset):
                        yield Chunk(written[2], offset)
                        offset += len(written[2])
                    elif not written or written[:2] > (attempt, offset):
                        must_read = True


class TextFollower:
    """Turns chunks into text that only ever grows.

    An unfinished line, such as a prompt, is shown once output pauses, unless it is being redrawn.
    """

    def __init__(self) -> None:
        self._cleaner = Cleaner()
        self._shown = ""
        self._redrawn = False
        self._unshown = False

    def pause_after(self) -> float | None:
        return _PARTIAL_LINE_SECONDS if self._unshown else None

    def take(self, chunk: Chunk) -> str:
        text, data = "", chunk.data
        if chunk.new_attempt:
            text += self._break() + f"[attempt {chunk.new_attempt}]\n"
        if chunk.dropped:
            text += self._break() + gap_marker(chunk.dropped)
            data = data[whole_start(data) :]
        if not data:
            return text + self._show_unfinished()
        _, newline, last = data.rpartition(b"\n")
        self._redrawn = b"\r" in last or (self._redrawn and not newline)
        text += self._after_shown(self._cleaner.feed(data))
        self._unshown = bool(last) and not self._redrawn
        return text + (self._show_unfinished() if self._shown else "")

    def finish(self) -> str:
        return self._after_shown(self._cleaner.finish())

    def _show_unfinished(self) -> str:
        line, wanted, self._unshown = self._cleaner.pending, self._unshown, False
        if not wanted or not line.startswith(self._shown):
            return ""
        new, self._shown = line[len(self._shown) :], line
        return new

    def _after_shown(self, settled: str) -> str:
        if not settled or not self._shown:
            return settled
        shown, self._shown = self._shown, ""
        return settled[len(shown) :] if settled.startswith(shown) else "\n" + settled

    def _break(self) -> str:
        open_line = bool(self._cleaner.pending or self._shown)
        text = self.finish() + ("\n" if open_line else "")
        self._cleaner, self._shown, self._redrawn = Cleaner(), "", False
        return text


async def follow_text(context: Context, task_id: str, offset: int, attempt: int | None) -> AsyncGenerator[str, None]:
    follower = TextFollower()
    chunks = follow_chunks(context, task_id, offset, attempt=attempt, pause_after=follower.pause_after)
    async with contextlib.aclosing(chunks):
        async for chunk in chunks:
            if text := follower.take(chunk):
                yield text
    if text := follower.finish():
        yield text
