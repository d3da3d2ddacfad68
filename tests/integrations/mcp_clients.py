"""The official MCP client, connected to real `taskqueue mcp` processes."""

import contextlib
import json
import os
import re
import subprocess
from typing import Any

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from tests.harness.fleet import TASKQUEUE
from tests.harness.waiting import PATIENCE, until

TOKEN = "a-token-for-tests"


def over_stdio(fleet, *words, client=None, **settings):
    environment = os.environ | fleet.environment(**settings)
    server = StdioServerParameters(command=TASKQUEUE, args=["mcp", *words], env=environment, cwd=fleet.folder)
    return Client(server, **(client or {}))


@contextlib.asynccontextmanager
async def over_http(url, session=None, *, headers=None, **options):
    headers = headers or {"Authorization": f"Bearer {TOKEN}"} | ({"X-Taskqueue-Session": session} if session else {})
    async with (
        httpx2.AsyncClient(headers=headers, timeout=PATIENCE, trust_env=False) as http,
        Client(streamable_http_client(url, http_client=http), **options) as client,
    ):
        yield client


@contextlib.contextmanager
def http_server(fleet, *words, **settings):
    """Gives its URL. It must stop on SIGTERM, with no traceback in its log."""
    log = fleet.folder / "mcp.log"
    environment = os.environ | fleet.environment(**{"mcp_token": TOKEN} | settings)
    with log.open("wb") as output:
        command = [TASKQUEUE, "mcp", "--http", "--port", "0", *words]
        process = subprocess.Popen(command, env=environment, cwd=fleet.folder, stderr=output)

    def announced():
        assert process.poll() is None, log.read_text()
        return re.search(r"http://\S+/mcp", log.read_text())

    try:
        yield until(announced, "the server's URL")[0]
    finally:
        process.terminate()
        process.wait(PATIENCE)
    assert "Traceback" not in log.read_text(), log.read_text()


def text_of(result):
    return "\n".join(block.text for block in result.content)


async def call(client, tool, **arguments: Any):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, text_of(result)
    return text_of(result)


async def launch(client, command=None, tool="run_background_command", **arguments):
    result = await client.call_tool(tool, arguments | ({"command": command} if command else {}))
    assert not result.is_error, text_of(result)
    return json.loads(result.content[0].text)["task_id"]


def until_file(name):
    """A command that ends when the test makes this file."""
    return f"while [ ! -e {name} ]; do sleep 0.05; done"
