"""The part of Claude Code's settings file that installs the hooks."""

import shlex
from collections.abc import Sequence
from typing import Any

from taskqueue.integrations.claude_code.events import ASKING_NOTIFICATIONS, ASKING_TOOLS

_HOOK_TIMEOUT = 10
# Claude Code stops a background hook at its timeout, ten minutes unless told otherwise.
_WAKE_TIMEOUT = 7 * 86400


def settings_snippet(program: Sequence[str]) -> dict[str, Any]:
    """`program` is the words that start taskqueue, with any options."""

    def hook(event: str) -> dict[str, Any]:
        return {"type": "command", "command": shlex.join([*program, "hook", event]), "timeout": _HOOK_TIMEOUT}

    wake = hook("wake") | {"asyncRewake": True, "timeout": _WAKE_TIMEOUT}
    return {
        "hooks": {
            # No `wake` here: `claude -p` runs it in the foreground, where it would hold up a resumed session.
            "SessionStart": [{"hooks": [hook("session-start")]}],
            "UserPromptSubmit": [{"hooks": [hook("user-prompt-submit")]}],
            "PreToolUse": [{"matcher": "|".join(ASKING_TOOLS), "hooks": [hook("pre-tool-use")]}],
            "PostToolBatch": [{"hooks": [hook("post-tool-batch")]}],
            "Notification": [{"matcher": "|".join(ASKING_NOTIFICATIONS), "hooks": [hook("notification")]}],
            "Stop": [{"hooks": [hook("stop"), wake]}],
            "StopFailure": [{"hooks": [hook("stop-failure")]}],
            "SessionEnd": [{"hooks": [hook("session-end")]}],
        }
    }
