"""The bearer token of the HTTP transport."""

import os
import re
import secrets
import tempfile
from pathlib import Path

from taskqueue.errors import InvalidInput
from taskqueue.settings import Settings


def token_file(settings: Settings) -> Path:
    return settings.home / "mcp-token"


def bearer_token(settings: Settings) -> str:
    """`mcp_token`, else one that is generated once and kept, so that clients' settings survive a restart."""
    if settings.mcp_token is not None:
        return _checked(settings.mcp_token, "The setting 'mcp_token'")
    path = token_file(settings)
    try:
        if not path.exists():
            _generate(path)
        return _checked(path.read_text("latin-1").strip(), f"The token in {path}")
    except OSError as error:
        raise InvalidInput(f"Cannot keep a token in {path}: {error.strerror}. Set mcp_token.") from None


def _generate(path: Path) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=path.parent)
    try:
        with open(descriptor, "w", encoding="ascii") as file:
            file.write(secrets.token_urlsafe(32) + "\n")
        os.link(draft, path)
    except FileExistsError:
        pass  # Another process was first, and its token stands.
    finally:
        os.unlink(draft)


def _checked(token: str, what: str) -> str:
    if not re.fullmatch(r"[!-~]+", token):
        raise InvalidInput(f"{what} must be ASCII with no spaces, and not empty. Remove it to have one generated.")
    return token
