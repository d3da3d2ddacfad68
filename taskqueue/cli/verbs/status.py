import json

import click

from taskqueue.cli import common
from taskqueue.text.plain import one_line


@common.verb("status", "taskqueue status bg_3f9a --json")
@common.id_argument
@common.json_option
def command(task_id: str, as_json: bool) -> None:
    """Show a task's status."""
    status = common.handle(common.client(), task_id).status()
    if as_json:
        common.print_json(status)
        return
    for name, value in status.items():
        if name != "progress_preview" and value is not None and value is not False:
            click.echo(f"{name:<17}{one_line(value if isinstance(value, str) else json.dumps(value), 1000)}")
    if status["progress_preview"]:
        click.echo("\n" + status["progress_preview"].rstrip("\n"))
