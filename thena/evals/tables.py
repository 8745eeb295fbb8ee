"""Figures and tables as a terminal and a page show them. Whatever goes in stays text."""

from base64 import b64encode
from collections.abc import Iterable, Sequence
from hashlib import sha256
from html import escape
from importlib.resources import files
from math import inf, trunc
from pathlib import Path

from thena.text import encodable, printable, shortened
from thena.usage import Usage

_LISTED = 10


class Markup(str):
    """HTML that thena made. Any other text is escaped."""


def element(tag: str, /, *content: object, **attributes: str) -> Markup:
    """An HTML element. The attribute `kind` is its class."""
    named = {"class" if name == "kind" else name: value for name, value in attributes.items()}
    opening = "".join(f' {name}="{escape(encodable(value))}"' for name, value in named.items())
    parts = (part if isinstance(part, Markup) else escape(encodable(str(part))) for part in content)
    return Markup(f"<{tag}{opening}>{''.join(parts)}</{tag}>")


def html_table(rows: Sequence[Sequence[object]]) -> Markup:
    """The first row is the heading. Each cell has its column's name, for a narrow screen."""
    heading, *body = rows

    def cell(name: object, content: object) -> Markup:
        return element("td", content, **{"data-column": str(name)})

    return element(
        "table",
        element("thead", element("tr", *(element("th", name) for name in heading))),
        element("tbody", *(element("tr", *map(cell, heading, row)) for row in body)),
    )


def write_page(file: Path, title: str, style: str, *content: Markup) -> None:
    """A page that needs no network and runs no script. `style` adds to that of the reports."""
    style = (files("thena.recording.display") / "page/base.css").read_text(encoding="utf-8") + style
    digest = b64encode(sha256(style.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'sha256-{digest}'; img-src data:; base-uri 'none'"
    page = (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'{element("title", title)}<link rel="icon" href="data:,"><style>{style}</style>'
        f"{element('main', element('h1', title), *content)}\n"
    )
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(page.encode())


def for_terminal(rows: Sequence[Sequence[str]], notes: Iterable[str]) -> str:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
    return "\n".join([*lines, "", *map(printable, notes)])


def for_notebook(rows: Sequence[Sequence[str]], notes: Iterable[str]) -> str:
    # These classes keep a notebook from reading the text between two dollars as a formula.
    lines = (element("div", note) for note in notes)
    return element("div", html_table(rows), *lines, kind="tex2jax_ignore mathjax_ignore")


def figure(value: float, sign: str = "") -> str:
    """Two decimals, or more where that would hide that it is not quite 0 or 1."""
    if 0 < abs(value) < 0.005:
        return f"{value:{sign}.2g}"
    if 0.995 <= abs(value) < 1:
        return f"{trunc(value * 1000) / 1000:{sign}.3f}"
    return f"{value:{sign}.2f}"


def between(interval: tuple[float, float], sign: str = "") -> str:
    if interval == (-inf, inf):
        return "unknown"
    return " to ".join(figure(end, sign) for end in interval)


def cost(usage: Usage) -> str:
    count = usage.input_tokens + usage.output_tokens
    tokens, dollars = f"{count:,} tokens", usage.cost_usd
    if usage.unpriced_calls and not dollars:
        return f"{tokens} (unpriced)" if count else "an unknown amount"
    bound = "at least " if usage.unpriced_calls else ""
    price = f"{bound}${dollars:.{6 if 0 < dollars < 1e-4 else 4}f}"
    return f"{tokens} for {price}" if count else price


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def first_few(lines: Sequence[str]) -> list[str]:
    more = [f"and {len(lines) - _LISTED} more"] if len(lines) > _LISTED else []
    return [*lines[:_LISTED], *more]


def quoted(names: Sequence[str]) -> str:
    return ", ".join(first_few([repr(shortened(name, 60)) for name in names]))
