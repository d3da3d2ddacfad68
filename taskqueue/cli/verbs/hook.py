import json
import os
import re
import sys

import click

from taskqueue.cli import common
from taskqueue.errors import InvalidInput


@common.verb("hook", "taskqueue hook settings")
@click.argument("event", default="settings")
def command(event: str) -> int:
    """Answer one of Claude Code's hook events.

    `taskqueue hook settings` prints what to merge into .claude/settings.json. Claude Code then runs the events.
    """
    from taskqueue.integrations.claude_code import hook

    # Claude Code's own spelling, such as SessionStart, works too.
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|_", "-", event).lower()
    if name == "settings":
        from taskqueue.integrations.claude_code.snippet import settings_snippet

        click.echo(json.dumps(settings_snippet(_program()), indent=2))
        return 0
    if name not in hook.EVENTS:
        raise InvalidInput(f"Unknown hook event {event!r}. Use settings, or one of: {', '.join(hook.EVENTS)}.")
    return hook.run(name, b"" if sys.stdin.isatty() else sys.stdin.buffer.read(), common.settings())


def _program() -> list[str]:
    """How to start this same installation with these same options, whatever Claude Code's PATH is."""
    common.settings()
    given = dict(common.given_settings())
    if "@" in given.get("url", "") or "password" in given.get("url", ""):
        raise InvalidInput("A url with a password would show in the hooks' commands. Put it in a file for --config.")
    if "config" in given:
        given["config"] = os.path.abspath(os.path.expanduser(given["config"]))
    script = os.path.abspath(sys.argv[0])
    start = [script] if os.path.basename(script).startswith("taskqueue") else [sys.executable, "-m", "taskqueue"]
    return start + [word for name, value in given.items() for word in (f"--{name}", value)]
