"""Where Redis is: the one reading of `url`, for this package's connections and for Celery's."""

import re
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import parse_qsl, unquote

from taskqueue.errors import InvalidInput

if TYPE_CHECKING:
    import ssl

CONNECT_SECONDS = 3.0
REPLY_SECONDS = 5.0

_SCHEMES = {"redis", "rediss", "valkey", "valkeys", "unix", "sentinel", "sentinels"}
_TLS_OPTIONS = {"ssl_ca_certs", "ssl_ca_path", "ssl_certfile", "ssl_keyfile"}
_OPTIONS = _TLS_OPTIONS | {
    "db",
    "username",
    "password",
    "master_name",
    "sentinel_username",
    "sentinel_password",
}
# Tuning that a URL shared with other programs may carry. This package sets its own.
_IGNORED = {"protocol", "socket_timeout", "socket_connect_timeout", "health_check_interval"}
_EXAMPLES = "Write it like redis://:password@host:6379/0, rediss://host, unix:///path or sentinel://host/master."


class Address(NamedTuple):
    scheme: str
    path: str | None
    hosts: tuple[tuple[str, int], ...]
    db: int
    options: dict[str, str]

    def __repr__(self) -> str:
        """Never holds a password."""
        place = self.path or ",".join(f"{host}:{port}" for host, port in self.hosts)
        return f"{self.scheme}://{place}"

    @property
    def tls(self) -> bool:
        return self.scheme in ("rediss", "valkeys", "sentinels")

    @property
    def master_name(self) -> str | None:
        return self.options.get("master_name")

    def handshake(self) -> list[tuple[Any, ...]]:
        commands: list[tuple[Any, ...]] = []
        if "password" in self.options or "username" in self.options:
            commands.append(("AUTH", self.options.get("username", "default"), self.options.get("password", "")))
        if self.db:
            commands.append(("SELECT", self.db))
        return commands

    def tls_arguments(self) -> dict[str, Any]:
        """As redis-py takes them."""
        return {name: value for name, value in self.options.items() if name in _TLS_OPTIONS}

    def tls_context(self) -> "ssl.SSLContext | None":
        if not self.tls:
            return None
        import ssl

        option = self.options.get
        try:
            context = ssl.create_default_context(cafile=option("ssl_ca_certs"), capath=option("ssl_ca_path"))
            if certificate := option("ssl_certfile"):
                context.load_cert_chain(certificate, option("ssl_keyfile"))
        except OSError as error:
            files = ", ".join(self.tls_arguments().values())
            raise InvalidInput(f"Cannot load the TLS files in the url ({files}): {error}.") from None
        return context

    def endpoint(self) -> tuple[str, int]:
        """The host and port of the server. With Sentinel this asks for the master, and blocks."""
        if not self.master_name:
            return self.hosts[0]
        import redis
        from redis.backoff import NoBackoff
        from redis.retry import Retry

        problems = []
        for host, port in self.hosts:
            sentinel = redis.Redis(
                host,
                port,
                username=self.options.get("sentinel_username"),
                password=self.options.get("sentinel_password"),
                socket_timeout=1,
                socket_connect_timeout=1,
                retry=Retry(NoBackoff(), 0),
                ssl=self.tls,
                **self.tls_arguments(),
            )
            try:
                with sentinel:
                    found = sentinel.execute_command(  # type: ignore[no-untyped-call]
                        "SENTINEL", "GET-MASTER-ADDR-BY-NAME", self.master_name
                    )
            except redis.AuthenticationError:
                problems.append(f"{host}:{port} wants the right ?sentinel_password=")
            except redis.RedisError:
                problems.append(f"{host}:{port} does not answer")
            else:
                if found:
                    return found[0].decode(), int(found[1])
                problems.append(f"{host}:{port} knows no master named {self.master_name!r}")
        raise ConnectionError("no Sentinel gave a master: " + "; ".join(problems))


def parse_url(url: str) -> Address:
    """Errors never quote the URL: it may hold a password."""
    scheme, _, rest = url.strip().partition("://")
    if (scheme := scheme.lower()) not in _SCHEMES or not rest:
        raise InvalidInput(f"The url does not start with a known scheme and a place. {_EXAMPLES}")
    # Celery lists Sentinels as whole URLs joined by semicolons.
    rest = re.sub(r"(/\d*)?;sentinel://([^@;]*@)?", ",", rest)
    rest, _, query = rest.partition("?")
    login, _, place = ("", "", rest) if rest.startswith("/") else rest.rpartition("@")
    options = _options(query)
    username, _, password = login.partition(":")
    options |= {name: unquote(value) for name, value in (("username", username), ("password", password)) if value}
    if scheme == "unix":
        return Address(scheme, unquote(place), (), _database(options.get("db", "0")), options)

    sentinel = scheme.startswith("sentinel")
    authority, *segments = place.rstrip("/").split("/")
    if sentinel and segments and not segments[0].isdecimal():
        options["master_name"] = unquote(segments.pop(0))
    if sentinel != ("master_name" in options):
        raise InvalidInput("A sentinel:// url, and no other, names its master: sentinel://host:26379/master.")
    hosts = tuple(_host(each, 26379 if sentinel else 6379) for each in authority.split(","))
    if len(hosts) > 1 and not sentinel:
        raise InvalidInput("Only a sentinel:// url may list several hosts. Redis Cluster is not supported.")
    return Address(scheme, None, hosts, _database("/".join(segments) or options.get("db", "0")), options)


def _options(query: str) -> dict[str, str]:
    options = {name: value for name, value in parse_qsl(query) if name not in _IGNORED}
    if "required" not in options.pop("ssl_cert_reqs", "required").lower():
        raise InvalidInput("TLS is always verified. Name your authority's file with ?ssl_ca_certs=/path/ca.pem.")
    if not options.keys() <= _OPTIONS:
        raise InvalidInput(f"The url has an unknown option. It may have: {', '.join(sorted(_OPTIONS))}.")
    return options


def _host(written: str, default_port: int) -> tuple[str, int]:
    match = re.fullmatch(
        r"(?:\[([0-9A-Fa-f:.]+)\]|((?:[\w-]{1,63}\.)*[\w-]{1,63}\.?))(?::(\d{1,5}))?", written, re.ASCII
    )
    if not match or int(match[3] or 0) > 65535:
        raise InvalidInput(f"The url has a bad host or port. Percent-encode ? and # in a password. {_EXAMPLES}")
    return match[1] or match[2], int(match[3] or default_port)


def _database(written: str) -> int:
    if not written.isdecimal():
        raise InvalidInput(f"The url's database must be a number. {_EXAMPLES}")
    return int(written)
