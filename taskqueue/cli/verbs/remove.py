from taskqueue.cli import common


@common.verb("remove", "taskqueue remove bg_3f9a")
@common.ids_argument()
@common.json_option
def command(task_ids: tuple[str, ...], as_json: bool) -> None:
    """Delete finished tasks with their output and logs."""
    tq = common.client()
    ids = list(dict.fromkeys(common.handle(tq, written).task_id for written in task_ids))
    tq.remove(*ids)
    if as_json:
        common.print_json(ids)
