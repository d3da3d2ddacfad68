import json
import sys
from typing import Any

import click

from taskqueue.cli import common
from taskqueue.cli.attaching import after_launch
from taskqueue.cli.launch_options import for_the_library, launch_options
from taskqueue.errors import InvalidInput


@common.verb("agent", "taskqueue agent reviewer 'Review the last commit'")
@launch_options
@click.option("--expected-output", help="What the answer should look like.")
@click.option("--load-skills", multiple=True, metavar="SKILL", help="A skill from the worker's skills_dir.")
@click.option("--deps", metavar="JSON", help="Data for the agent's code.")
@click.option("--resume", metavar="ID", shell_complete=common.complete_id, help="Continue a finished conversation.")
@click.argument("name")
@click.argument("prompt")
def command(name: str, prompt: str, detach: bool, as_json: bool, deps: str | None, **given: Any) -> int:
    """Hand a prompt to an agent and follow its work.

    A PROMPT of - is read from stdin. Ctrl-C cancels the task.
    """
    tq = common.client()
    options = for_the_library(tq, given)
    try:
        options["deps"] = None if deps is None else json.loads(deps)
    except ValueError as error:
        raise InvalidInput(f"--deps must be JSON: {error}.") from None
    task = tq.subagent(name, sys.stdin.read() if prompt == "-" else prompt, **options)
    return after_launch(task, detach=detach, as_json=as_json, forward_input=False)
