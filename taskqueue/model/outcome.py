"""How an attempt ended, as its worker reports it."""

from typing import Any, NamedTuple

from taskqueue.text.plain import one_line


class Outcome(NamedTuple):
    ok: bool = False
    reason: str | None = None
    error: str | None = None
    exit_code: int | None = None
    signal: int | None = None
    leftovers: int | None = None
    result: bytes | None = None
    """A subagent's answer, as JSON."""

    def stored(self) -> dict[str, Any]:
        error = self.error and one_line(self.error, 1000)
        fields = self._replace(result=None, error=error)._asdict()
        return {name: value for name, value in fields.items() if value is not None}
