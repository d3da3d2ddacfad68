"""Who may reach Flower: always a login, and only a chosen one beyond this machine."""

import ipaddress
import secrets
from typing import NamedTuple

from taskqueue.errors import InvalidInput


class Login(NamedTuple):
    user: str
    password: str
    generated: bool


def login_for(address: str, given: str | None) -> Login:
    if given is None:
        if not _is_loopback(address):
            raise InvalidInput(
                f"Flower can stop and steer any task, so it will not listen on {address!r} without a login of your "
                "choice. Give --basic-auth USER:PASSWORD, or set TASKQUEUE_FLOWER_AUTH."
            )
        return Login("admin", secrets.token_hex(12), generated=True)
    user, _, password = given.partition(":")
    if not (user and password and given.isascii() and given.isprintable()):
        raise InvalidInput("--basic-auth (the setting flower_auth) must be USER:PASSWORD, both in printable ASCII.")
    return Login(user, password, generated=False)


def _is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return address == "localhost"
