"""The options that `run` and `agent` share: the library's launch options, with dashes."""

import json
import os
from collections.abc import Callable
from typing import Any

import click

from taskqueue.cli.common import complete_id, full_id, json_option
from taskqueue.client.blocking import Client
from taskqueue.errors import InvalidInput
from taskqueue.model.spec import PRIORITIES

_OPTIONS = [
    click.option("-d", "--detach", is_flag=True, help="Print the id and return at once."),
    click.option("--description", help="A name for lists and notices."),
    click.option(
        "--cwd", type=click.Path(readable=False), help="The folder to run in; with --inputs, one inside them."
    ),
    click.option("-e", "--env", multiple=True, metavar="K=V", help="Set a variable; K alone passes yours on."),
    click.option("--timeout", metavar="T", help="The limit on run time: 90, 15m, 2h or none."),
    click.option("-i", "--interactive", is_flag=True, help="Keep stdin open for steering."),
    click.option("--pty", is_flag=True, help="Run on a terminal."),
    click.option("--service", is_flag=True, help="No timeout, and the session does not wait for it."),
    click.option("--keep-children", is_flag=True, help="Leave its background processes running when it exits."),
    click.option("--nested", is_flag=True, help="Let it launch child tasks."),
    click.option("--key", help="The same key in a session gives the same task."),
    click.option("--queue", help="The queue to send it to."),
    click.option("--worker", help="The one worker that may run it."),
    click.option("--priority", type=click.Choice(list(PRIORITIES))),
    click.option("--after", multiple=True, metavar="ID", shell_complete=complete_id, help="Wait for this task."),
    click.option("--retries", type=int, help="Run again this often after a failure or a lost worker."),
    click.option("--group", help="Count it against this group's limit."),
    click.option("--progress", metavar="PATTERN", help="Where its output shows progress."),
    click.option("--progress-format", type=click.Choice(["fraction", "percent"])),
    click.option("--plan-item", help="Bind it to a plan item, such as todo:2."),
    click.option("--cancel-timeout", metavar="T", help="The time from SIGTERM to SIGKILL."),
    click.option("--queue-timeout", metavar="T", help="Fail it if it has not started by then."),
    click.option("--inputs", type=click.Path(readable=False), help="A folder to send; the task runs in a copy of it."),
    click.option("--include-git", is_flag=True, help="Send .git with the inputs."),
    click.option("--include-env", is_flag=True, help="Send .env files with the inputs."),
    click.option("--artifacts", multiple=True, metavar="GLOB", help="Files to collect when it ends."),
    json_option,
]


def launch_options(function: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_OPTIONS):
        function = option(function)
    return function


def for_the_library(tq: Client, given: dict[str, Any]) -> dict[str, Any]:
    options = {name: value for name, value in given.items() if value is not None and value is not False and value != ()}
    style = options.pop("progress_format", None)
    if "progress" in options:
        options["progress"] = hint_from(options["progress"], style)
    if "env" in options:
        options["env"] = dict(map(_variable, options["env"]))
    if "after" in options:
        options["after"] = [full_id(tq, written) for written in options["after"]]
    if "resume" in options:
        options["resume"] = full_id(tq, options["resume"])
    if "inputs" in options:
        from taskqueue.cli.transfers import show_transfers

        show_transfers()
    return options


def hint_from(written: str, style: str | None) -> dict[str, str]:
    """A pattern, or the library's form of a hint as JSON."""
    hint = {"pattern": written}
    if written.lstrip().startswith('{"'):
        try:
            hint = json.loads(written)
        except ValueError as error:
            raise InvalidInput(f"--progress looks like JSON, but is not: {error}. Give the pattern alone.") from None
    return hint | ({"format": style} if style else {})


def _variable(written: str) -> tuple[str, str]:
    name, equals, value = written.partition("=")
    if not equals and name not in os.environ:
        raise InvalidInput("An --env option has no '=' and names no variable that is set here. Write it as K=V.")
    return name, value if equals else os.environ[name]
