import click

from taskqueue.cli import common
from taskqueue.text.plain import one_line


@common.verb("events", "taskqueue events -f --all-sessions --json")
@click.option("-f", "--follow", is_flag=True, help="Go on as events happen. --json then prints one a line.")
@click.option("--cursor", help="Start after this event.")
@click.option("--all-sessions", is_flag=True, help="The whole fleet's events.")
@common.json_option
def command(follow: bool, cursor: str | None, all_sessions: bool, as_json: bool) -> None:
    """Print the changes of status of this session's tasks."""
    tq, gathered = common.client(), []
    while batch := tq.events(cursor, None if follow else 0, all_sessions=all_sessions):
        cursor = batch[-1].cursor
        for event in batch:
            if not as_json:
                words = [event.at, event.task_id, event.status, event.reason, all_sessions and event.session_id]
                click.echo(one_line(" ".join(word for word in words if word), 700))
            elif follow:
                common.print_json(event)
            else:
                gathered.append(event)
    if as_json:
        common.print_json(gathered)
