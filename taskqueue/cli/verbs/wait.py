import click

from taskqueue.cli import common, exit_codes
from taskqueue.cli.footer import Footer
from taskqueue.cli.tables import print_tasks
from taskqueue.client.blocking import TaskHandle
from taskqueue.errors import TaskError


@common.verb("wait", "taskqueue wait bg_3f9a bg_77c0 --any\ntaskqueue wait bg_3f9a --for 'Listening on' --timeout 30")
@common.ids_argument()
@click.option("--any", "any_one", is_flag=True, help="Return when the first task ends.")
@click.option("--for", "pattern", metavar="PATTERN", help="Wait for one task's output to match instead.")
@click.option("--offset", type=click.IntRange(0), default=0, metavar="N", help="With --for, search from this byte.")
@click.option("--timeout", metavar="T", help="Give up after this long, with exit code 75.")
@click.option("--progress", metavar="PATTERN", help="Where the tasks' output shows progress.")
@click.option("--progress-format", type=click.Choice(["fraction", "percent"]), default="fraction")
@common.json_option
def command(
    task_ids: tuple[str, ...],
    any_one: bool,
    pattern: str | None,
    offset: int,
    timeout: str | None,
    progress: str | None,
    progress_format: str,
    as_json: bool,
) -> int:
    """Wait for tasks to end, or for a line of output.

    The first failure in argument order sets the exit code. Ctrl-C stops the wait, not the tasks.
    """
    tq = common.client()
    ids = [common.full_id(tq, written) for written in task_ids]
    if pattern is not None and len(ids) > 1:
        raise click.UsageError("--for takes one task.")
    for task_id in ids if progress is not None else []:
        tq.get(task_id).set_progress_hint({"pattern": progress or "", "format": progress_format})
    footer = Footer(common.context_of(tq), ids)
    if pattern is not None:
        return _wait_for_pattern(tq.get(ids[0]), pattern, timeout, offset, as_json, footer)
    with footer:
        waited = tq.wait(ids, "any" if any_one else "all", timeout)
    common.print_json(waited) if as_json else print_tasks(waited.done + waited.pending)
    if waited.pending and not (any_one and waited.done):
        common.say(f"The wait expired with {len(waited.pending)} of {len(ids)} still going.")
        return exit_codes.STILL_GOING
    return exit_codes.of_first_failure(waited.done)


def _wait_for_pattern(
    task: TaskHandle, pattern: str, timeout: str | None, offset: int, as_json: bool, footer: Footer
) -> int:
    try:
        with footer:
            match = task.wait_for(pattern, timeout, offset)
    except TaskError as error:
        common.say(str(error))
        return exit_codes.FAILED
    common.print_json(match) if as_json else click.echo(match.line)
    return 0
