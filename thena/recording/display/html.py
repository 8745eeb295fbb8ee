"""The pages that show runs in a browser.

A page is one file that needs no network. Its shell, made from the sources in `page/`, is built
once; the data follows as JSON and the browser draws it, so writing a report costs about a copy.
"""

from base64 import b64encode
from collections.abc import Iterator
from functools import cache
from hashlib import sha256
from importlib.resources import files
from string import Template
from typing import Literal

_SLICE = 2**18
_SOURCES = {
    "run": (
        *("base.css", "run.css", "elements.js", "memory.js", "numbers.js", "run.js", "search.js"),
        *("ending.js", "summary.js", "tree.js", "fields.js", "media.js", "detail.js"),
        *("pane.js", "report.js"),
    ),
    "index": ("base.css", "index.css", "elements.js", "memory.js", "index.js"),
}


def render_report(report_json: bytes) -> bytes:
    """The `report.html` of the run whose `report.json` is given."""
    opening = b'<script type="application/json" id="report">'
    return b"".join((shell("run"), opening, *escaped(report_json), b"</script>\n"))


def record_page() -> bytes:
    """The `report.html` of an unfinished run. It never ends, so the record's lines can follow."""
    return shell("run") + b'<script type="application/json" id="record">'


def escaped(json: bytes) -> Iterator[bytes]:
    """JSON without a "<", so that no text can close the element that holds it."""
    # In slices, between which the event loop's thread can take the interpreter's lock.
    for at in range(0, len(json), _SLICE):
        yield json[at : at + _SLICE].replace(b"<", rb"\u003c")


@cache
def shell(page: Literal["run", "index"], *, live: bool = False) -> bytes:
    """A page up to its data. A `live` one reads the stream at `events`, beside its own address."""
    style, script = (
        "".join(_source(name) for name in _SOURCES[page] if name.endswith(suffix))
        for suffix in (".css", ".js")
    )
    policy = (
        f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; "
        f"img-src data:; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    if live:
        policy += "; connect-src 'self'"
    template = Template(_source("shell.html"))
    stream = "events" if live else ""
    return template.substitute(policy=policy, style=style, script=script, stream=stream).encode()


def _source(name: str) -> str:
    """The text of a file in `page/`."""
    return (files("thena.recording.display") / "page" / name).read_text(encoding="utf-8")


def _digest(source: str) -> str:
    return f"'sha256-{b64encode(sha256(source.encode()).digest()).decode()}'"
