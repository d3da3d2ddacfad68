"""Waiting for a pattern in the output of several tasks."""

import contextlib
from functools import partial

from taskqueue.client import following
from taskqueue.client.context import Context
from taskqueue.model.replies import Match
from taskqueue.text.terminal import Cleaner

_TURN_SECONDS = 0.05
_WINDOW = 8192


async def matches(
    context: Context, ids: list[str], pattern: str, offset: int, any_one: bool, deadline: float | None
) -> dict[str, Match]:
    """The tasks whose output matched in time."""
    if any_one and len(ids) > 1:
        ids = await _first_to_match(context, ids, pattern, offset, deadline)
    found = {}
    for task_id in ids:
        with contextlib.suppress(TimeoutError):
            if match := await following.find(context, task_id, pattern, offset, deadline):
                found[task_id] = match
    return found


async def _first_to_match(
    context: Context, ids: list[str], pattern: str, offset: int, deadline: float | None
) -> list[str]:
    """The followers take turns, since the blocking client has no event loop to run them side by side."""
    from taskqueue.text.patterns import compile_pattern

    compiled = compile_pattern(pattern)
    async with contextlib.AsyncExitStack() as stack:
        turns = []
        for task_id in ids:
            chunks = following.follow_chunks(
                context, task_id, offset, deadline=deadline, pause_after=lambda: _TURN_SECONDS, limit=16 * _WINDOW
            )
            turns.append((task_id, await stack.enter_async_context(contextlib.aclosing(chunks)), Cleaner(), ""))
        while turns:
            task_id, chunks, cleaner, earlier = turns.pop(0)
            try:
                chunk = await anext(chunks)
            except (StopAsyncIteration, TimeoutError):
                continue
            if chunk.dropped or chunk.new_attempt:
                cleaner, earlier = Cleaner(), ""
            earlier += cleaner.feed(chunk.data)
            text = earlier + cleaner.pending
            match = await context.store.link.offload(partial(compiled.search, text)) if chunk.data else None
            if match:
                return [task_id]
            if len(earlier) > _WINDOW:
                earlier = earlier[earlier.find("\n", -_WINDOW) + 1 :]
            turns.append((task_id, chunks, cleaner, earlier))
    return []
