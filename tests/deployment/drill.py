"""What must work over every kind of connection."""

import asyncio
import base64
import contextlib
import http.client

from taskqueue import AsyncClient, Client
from tests.harness.waiting import PATIENCE, until

DIALOGUE = 'echo asking; read answer; echo "got $answer"'
LARGE = "".join(f"{number}\n" for number in range(1, 100_001))


def drill(settings):
    """Waits, follows, steers and cancels, with both clients."""
    with Client(**settings) as tq:
        assert tq.shell("seq 100000").result(PATIENCE) == LARGE
        dialogue, seen = tq.shell(DIALOGUE, interactive=True), ""
        for text in dialogue.follow():
            if (seen := seen + text) == "asking\n":
                dialogue.steer("yes")
        assert seen == "asking\ngot yes\n"
        sleeper = tq.shell("echo up; sleep 300")
        sleeper.wait_for("up", PATIENCE)
        assert sleeper.cancel()
        assert sleeper.wait(PATIENCE)["status"] == "cancelled"
    asyncio.run(_drill_async(settings))


async def _drill_async(settings):
    async with AsyncClient(**settings) as tq:
        assert await (await tq.shell("seq 100000")).result(PATIENCE) == LARGE
        dialogue, seen = await tq.shell(DIALOGUE, interactive=True), ""
        async for text in dialogue.follow():
            if (seen := seen + text) == "asking\n":
                await dialogue.steer("yes")
        assert seen == "asking\ngot yes\n"
        sleeper = await tq.shell("echo up; sleep 300")
        await sleeper.wait_for("up", PATIENCE)
        assert await sleeper.cancel()
        assert (await sleeper.wait(PATIENCE))["status"] == "cancelled"


def send_and_fetch_files(tq, folder):
    (folder / "tree").mkdir()
    (folder / "tree/source").write_text("sent")
    task = tq.shell("pwd; tr a-z A-Z < source > built", inputs=folder / "tree", artifacts=["built"])
    ran_in = task.result(PATIENCE).strip()
    task.download(folder / "fetched")
    assert (folder / "fetched/built").read_text() == "SENT"
    return ran_in


def until_flower_shows_a_task(tq, port, login):
    def fetch(**headers):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", int(port), timeout=PATIENCE)) as connection:
            try:
                connection.request("GET", "/api/tasks", headers=headers)
            except ConnectionRefusedError:
                return None
            reply = connection.getresponse()
            return reply.status, reply.read().decode()

    def shown():
        tq.shell("true").wait(PATIENCE)  # Flower knows only the tasks that it heard of.
        return "bg_" in fetch(Authorization=f"Basic {base64.b64encode(login.encode()).decode()}")[1]

    assert until(fetch, "Flower to listen", timeout=2 * PATIENCE)[0] == 401
    until(shown, "Flower to show a task")
