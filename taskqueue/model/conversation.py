"""The names under which a subagent's conversation is stored beside its task."""

from typing import NotRequired, TypedDict

BOOKMARK = "bookmark"
"""A `Bookmark` as JSON. It is written with the last of the values that it describes."""
CHECKPOINT = "checkpoint"
"""A function agent's state, as JSON."""
ANSWER = "answer"
"""What a model answered last, as JSON, while its task waits for children."""


class Bookmark(TypedDict):
    steered: int
    """How many steering messages the saved state has taken in."""
    messages: NotRequired[int]
    step: NotRequired[int]
    """How many model requests this task has begun."""
    answered: NotRequired[bool]


def message_name(index: int) -> str:
    """Holds one Pydantic AI message, as JSON."""
    return f"message:{index}"
