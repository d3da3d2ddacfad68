import json

import pytest

from taskqueue.store.scripts import FORMAT
from tests.harness.model_server import ModelServer
from tests.store.record_format import FOLDER


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_what_an_earlier_release_stored_still_opens_and_runs(new_fleet, number):
    fleet = new_fleet()
    fleet.settings["namespace"] = fleet.namespace = "stored"
    for line in (FOLDER / f"{number}.jsonl").read_text().splitlines():
        fleet.server.redis.execute_command(*(word.encode("latin-1") for word in json.loads(line)))
    tq = fleet.client(session="old")
    keys = ("flood", "failed", "built", "asked", "queued", "limited", "dependant")
    flood, failed, built, asked, *waiting = (tq.shell("false", key=key) for key in keys)

    assert {notice["task_id"] for notice in tq.notifications().notices} == {
        task.task_id for task in (flood, failed, built, asked)
    }
    assert flood.result().startswith("1\n2\n")
    assert (flood.tail(1), flood.status()["dropped_bytes"] > 0) == ("2000\n", True)
    assert (failed.status()["exit_code"], failed.tail()) == (3, "broken\n")
    assert [file.read_text() for file in built.download(fleet.folder / "got")] == ["sent\n"]
    assert asked.result() == "The answer."
    assert [task.status()["waiting_on"] for task in waiting] == ["worker", "limit", "dependency"]

    with ModelServer() as model:
        fleet.worker(toml=model.agent("helper"))
        assert [task.result(timeout=60) for task in waiting] == ["steered kept\n", "sent\n", "after\n"]
        tq.subagent("helper", "And now?", resume=asked).result(timeout=60)
        assert "The answer." in json.dumps(model.requests[0].messages)
    tq.remove(*tq.list())
