"""A PostgreSQL DSN as hosted databases hand it out, in the terms that asyncpg has."""

import logging
import os
from typing import Any
from urllib.parse import parse_qsl, urlencode

from thena.errors import DefinitionError

# asyncpg sends each option that it does not know to the server, which refuses the connection.
# The pool's pings and time limits do the work of the first line, and the last is for other clients.
_NEEDLESS = """
    keepalives keepalives_idle keepalives_interval keepalives_count tcp_user_timeout
    client_encoding fallback_application_name load_balance_hosts sslcompression
    pgbouncer connection_limit pool_timeout statement_cache_size supa uselibpqcompat workaround
"""
# Safeguards that asyncpg lacks, and that a pooler may skip, each with the values that ask for none.
_SAFEGUARDS = {
    "channel_binding": ("disable", "prefer"),
    "gssencmode": ("disable", "prefer"),
    "hostaddr": (),
    "require_auth": (),
    "requirepeer": (),
    "requiressl": ("0",),
    "ssl": (),
    "sslcertmode": ("allow",),
    "sslcrldir": (),
    "sslsni": ("1",),
}
_NOT_WITH_SYSTEM_ROOTS = ("sslcert", "sslcrl", "ssl_min_protocol_version")


def connect_arguments(dsn: str, name: str) -> dict[str, Any]:
    """The keywords of `asyncpg.connect` for a DSN. Errors start with `name`, and show no value."""
    if not isinstance(dsn, str) or not dsn.startswith(("postgresql://", "postgres://")):
        raise DefinitionError(
            f"{name} takes a DSN such as postgresql://user:password@host/database."
        )
    address, _, query = dsn.partition("?")
    try:
        options = dict(parse_qsl(query, strict_parsing=True))
    except ValueError:
        return {"dsn": dsn}  # asyncpg refuses it too, where the other faults of a DSN are raised.
    arguments = _tls(options, name) | _timeout(options, name)
    for option, harmless in _SAFEGUARDS.items():
        if option in options and options.pop(option) not in harmless:
            raise DefinitionError(
                f"{name} can't honour {option} in its DSN, and won't connect without it. Take it "
                "out, and use sslmode=verify-full to be sure of the server."
            )
    for option in _NEEDLESS.split():
        options.pop(option, None)
    return arguments | {"dsn": f"{address}?{urlencode(options)}"}


def _timeout(options: dict[str, str], name: str) -> dict[str, Any]:
    if "connect_timeout" not in options:
        return {}
    if not (seconds := options.pop("connect_timeout")).isdecimal():
        raise DefinitionError(f"{name}: connect_timeout in its DSN is a whole number of seconds.")
    return {"timeout": int(seconds) or None}


def _tls(options: dict[str, str], name: str) -> dict[str, Any]:
    """Spell what `options` ask of TLS as asyncpg does, and never as less than they ask."""
    if options.get("ssl") in ("true", "require"):
        del options["ssl"]
        if options.get("sslmode") not in ("verify-ca", "verify-full"):
            options["sslmode"] = "require"
    if options.get("channel_binding") == "require":
        del options["channel_binding"]
        options["sslmode"] = "verify-full"
        logging.getLogger("thena").warning(
            "%s: asyncpg has no channel binding, so the server's certificate and name are "
            "verified in its place. Write sslmode=verify-full for channel_binding=require.",
            name,
        )
    roots = options.get("sslrootcert") or os.environ.get("PGSSLROOTCERT")
    has_roots = roots or os.path.exists(os.path.expanduser("~/.postgresql/root.crt"))
    if roots != "system" and (has_roots or options.get("sslmode") != "verify-full"):
        return {}
    if lost := [option for option in _NOT_WITH_SYSTEM_ROOTS if option in options]:
        raise DefinitionError(
            f"{name} can't use {lost[0]} with the system's root certificates. "
            "Name their file with sslrootcert in the DSN."
        )
    return {"ssl": True}  # Verifies the certificate by the system's roots, and the host's name.
