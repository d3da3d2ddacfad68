"""The part of Claude Code's settings file that installs the hooks."""

import shlex
from collections.abc import Sequence
from typing import Any

_HOOK_TIMEOUT = 10
# Claude Code stops a background hook at its timeout, ten minutes unless told otherwise.
_WAKE_TIMEOUT = 7 * 86400
_ASKING = "permission_prompt|elicitation_dialog|elicitation_url_dialog"


def settings_snippet(program: Sequence[str]) -> dict[str, Any]:
    """`program` is the words that start taskqueue, with any options."""

    def hook(event: str) -> dict[str, Any]:
        return {"type": "command", "command": shlex.join([*program, "hook", event]), "timeout": _HOOK_TIMEOUT}

    wake = hook("wake") | {"asyncRewake": True, "timeout": _WAKE_TIMEOUT}
    return {
        "hooks": {
            "SessionStart": [{"hooks": [hook("session-start"), wake]}],
            "UserPromptSubmit": [{"hooks": [hook("user-prompt-submit")]}],
            "PreToolUse": [{"matcher": "AskUserQuestion|ExitPlanMode", "hooks": [hook("pre-tool-use")]}],
            "PostToolBatch": [{"hooks": [hook("post-tool-batch")]}],
            "Notification": [
                {"matcher": _ASKING, "hooks": [hook("notification")]},
                {"matcher": "idle_prompt", "hooks": [hook("notification"), wake]},
            ],
            "Stop": [{"hooks": [hook("stop"), wake]}],
            "StopFailure": [{"hooks": [hook("stop-failure")]}],
            "SessionEnd": [{"hooks": [hook("session-end")]}],
        }
    }
