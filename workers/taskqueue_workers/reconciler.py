"""The worker's share of upkeep. Every worker runs it; there is no leader."""

import asyncio
import contextlib
import re

from taskqueue.model.status import log_name
from taskqueue.store import attempts
from taskqueue_workers.station import Station, persist

_ROUND_SECONDS = 0.5


async def reconcile(station: Station) -> None:
    await asyncio.gather(_tend_the_fleet(station), _tend_this_machine(station))


async def _tend_the_fleet(station: Station) -> None:
    trash: list[str] = []
    while True:
        more, trash = await persist(lambda: attempts.reconcile(station.store, station.site, trash))  # noqa: B023
        if trash:
            await asyncio.to_thread(_empty, station, trash)
        elif not more:
            await asyncio.sleep(_ROUND_SECONDS)


async def _tend_this_machine(station: Station) -> None:
    while True:
        await asyncio.sleep(_ROUND_SECONDS)
        station.guardian.tend()
        station.orphans.reap_strays()
        for attempt in station.attempts():
            attempt.check_for_silence()


def _empty(station: Station, trash: list[str]) -> None:
    for entry in trash:
        if match := re.fullmatch(r"task (\w+) (\d+)", entry):
            for attempt in range(1, int(match[2]) + 1):
                with contextlib.suppress(OSError):
                    (station.settings.log_folder / log_name(match[1], attempt)).unlink()
        elif (match := re.fullmatch(r"env (\w+)", entry)) and station.local:
            station.local.remove_environment(match[1])
