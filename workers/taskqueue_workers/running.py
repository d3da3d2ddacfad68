"""Picks the runner for an attempt."""

from collections.abc import Awaitable, Callable, Mapping

from taskqueue.model.outcome import Outcome
from taskqueue_workers.attempt import Attempt
from taskqueue_workers.shell.runner import run_command
from taskqueue_workers.station import Station

Runner = Callable[[Attempt], Awaitable[Outcome]]


class Runners:
    def __init__(self, agents: Mapping[str, str], run_subagent: Runner | None) -> None:
        self.agents = agents
        """The descriptions of the agents that this worker offers, by name."""
        self._run_subagent = run_subagent

    async def run(self, attempt: Attempt) -> Outcome:
        if self._run_subagent and attempt.record["kind"] == "subagent":
            return await self._run_subagent(attempt)
        return await run_command(attempt, attempt.spec["command"])


def load_runners(station: Station) -> Runners:
    if not station.settings.agents:
        return Runners({}, None)
    from taskqueue_workers.subagent import load_agents

    return Runners(*load_agents(station))
