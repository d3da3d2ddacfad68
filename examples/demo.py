"""`make demo`: several real tasks at once in a throwaway local instance, with a steer, a cancel and a failure."""

import asyncio
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from rich.console import Console
from rich.text import Text

from taskqueue import AsyncClient, AsyncTaskHandle

HERE = Path(__file__).resolve().parent
console = Console(highlight=False)

HASH_SOURCES = """
import hashlib, pathlib, sys, time
files = sorted(pathlib.Path(sys.argv[1]).rglob("*.py"))[:6]
for number, file in enumerate(files, 1):
    print(f"[{number}/{len(files)}] {hashlib.sha256(file.read_bytes()).hexdigest()[:12]} {file.name}")
    time.sleep(0.4)
"""


def say(name: str, text: str, colour: str = "bold") -> None:
    console.print(Text.assemble((f"{name:>9} | ", colour), text), no_wrap=True, overflow="ellipsis")


async def show(name: str, task: AsyncTaskHandle, colour: str, every: int = 1) -> None:
    count = 0
    async for text in task.follow():
        for line in text.splitlines():
            if count % every == 0 or "Leaving out" in line:
                say(name, line, colour)
            count += 1


async def answer_the_prompt(task: AsyncTaskHandle) -> None:
    await task.wait_for(r"\[y/N\]")
    await asyncio.sleep(0.5)
    say("demo", f"steering deploy with 'y': {(await task.steer('y', wait=True)).state}")


async def cancel_when_serving(task: AsyncTaskHandle) -> None:
    await task.wait_for("Serving")
    await asyncio.sleep(1.5)
    say("demo", "cancelling the server")
    await task.cancel("The demo is done with it")


async def redirect(agent: AsyncTaskHandle) -> None:
    await agent.wait_for(r"\.py")
    say("demo", f"steering the agent with 'skip test': {(await agent.steer('skip test', wait=True)).state}")
    await asyncio.sleep(2)
    say("demo", f"steering the agent with 'stop': {(await agent.steer('stop', wait=True)).state}")


async def demonstrate(home: str) -> None:
    async with AsyncClient(url="none", home=home, session="demo", config=HERE / "agents" / "taskqueue.toml") as tq:
        python = sys.executable
        tasks = {
            "hashes": await tq.shell([python, "-c", HASH_SOURCES, HERE.parent / "taskqueue"], description="hashes"),
            "deploy": await tq.shell(
                """printf 'Deploy? [y/N] '; read answer; echo "you said $answer" """,
                interactive=True,
                description="deploy",
            ),
            "server": await tq.shell(
                [python, "-m", "http.server", "0", "--bind", "127.0.0.1"], cwd=HERE, service=True, description="server"
            ),
            "broken": await tq.shell("sleep 1; ls no-such-file", description="broken"),
            "agent": await tq.subagent("surveyor", sysconfig.get_path("stdlib"), description="agent"),
        }
        colours = ["cyan", "green", "yellow", "red", "magenta"]
        await asyncio.gather(
            *(
                show(name, tasks[name], colour, 40 if name == "agent" else 1)
                for name, colour in zip(tasks, colours, strict=True)
            ),
            answer_the_prompt(tasks["deploy"]),
            cancel_when_serving(tasks["server"]),
            redirect(tasks["agent"]),
        )
        console.print("\nWhat the launching agent is told:\n", style="bold")
        batch = await tq.notifications()
        console.print(Text(batch.text))
        await batch.ack()
        console.print()
        for status in (await tq.wait(tasks.values())).done:
            say(status["description"], f"{status['status']} after {status['duration']}")


def main() -> None:
    with tempfile.TemporaryDirectory() as home:
        try:
            asyncio.run(demonstrate(home))
        finally:
            environment = {"TASKQUEUE_HOME": home, "TASKQUEUE_URL": "none"}
            subprocess.run([sys.executable, "-m", "taskqueue", "down"], env=environment, check=True)


if __name__ == "__main__":
    main()
