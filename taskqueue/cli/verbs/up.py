from taskqueue.cli import common
from taskqueue.errors import InvalidInput


@common.verb("up", "taskqueue up")
@common.json_option
def command(as_json: bool) -> None:
    """Start local mode's Redis and worker. The first launch does so too."""
    from taskqueue.local import instance
    from taskqueue.local.layout import url_of

    settings = common.settings()
    if settings.url:
        raise InvalidInput("`up` is for local mode, but a url is set. Unset it, or start a `taskqueue worker`.")
    instance.start(settings, worker=True)
    if as_json:
        common.print_json({"home": str(settings.home), "url": url_of(settings)})
    else:
        common.say(f"Running in {common.place_of(settings)}.")
