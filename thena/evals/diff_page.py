"""Two runs side by side, as a page that has no script and needs no network."""

from collections.abc import Iterator
from html import escape
from pathlib import Path

from thena.evals.diff_rows import Row, Run
from thena.evals.diff_text import Texts
from thena.evals.tables import Markup, counted, element, write_page
from thena.prefixes import shared_prefix, shared_suffix

_STYLE = """
main { max-width: 1280px; margin: auto; padding: 20px 16px; display: grid; gap: 12px; }
main > * { min-width: 0; overflow-wrap: anywhere; }
.notice a { text-decoration: underline; }
.sides { display: grid; grid-template-columns: 1fr 1fr; gap: 8px; }
.sides > * { min-width: 0; }
.runs { position: sticky; top: 0; z-index: 1; padding: 8px 12px; }
.runs * { overflow: hidden; text-overflow: ellipsis; }
.runs > * { white-space: nowrap; }
.runs p { white-space: normal; }
.steps { padding: 6px 12px 12px 0; }
details { margin-left: 12px; }
details details { margin-left: min(12px, 1vw); }
summary { padding: 4px; cursor: pointer; scroll-margin: 110px 0 60vh; }
summary .tag { margin-left: 6px; }
#first { border-radius: 8px; background: color-mix(in srgb, var(--amber) 16%, transparent); }
.fields { margin: 0 0 8px 12px; }
.fields h3 { margin: 6px 0 2px; color: var(--muted); font-size: 11px; }
.fields pre {
  max-height: 28em; padding: 6px 8px; overflow: auto; border-radius: 6px;
  background: var(--well); font: 12px/1.5 var(--mono); white-space: pre-wrap;
}
.fields .changed pre { background: color-mix(in srgb, var(--tone) 10%, transparent); }
"""


def write_diff(file: Path, a: Run, b: Run, root: Row, first: Row | None, verdict: str) -> None:
    notice = element("a", verdict, href="#first") if first else verdict
    write_page(
        file,
        "Two runs",
        _STYLE,
        element("p", notice, kind="notice amber" if first else "notice green"),
        element("div", _heading("A", a), _heading("B", b), kind="panel runs sides"),
        element("div", Markup("".join(_row(root, "", first, Texts(a, b)))), kind="panel steps"),
    )


def marked(old: str, new: str) -> tuple[str, str]:
    """Two texts as HTML, with what lies between their common start and end marked."""
    start = shared_prefix(old, new)
    end = shared_suffix(old, new, min(len(old), len(new)) - start)

    def one(text: str) -> str:
        middle = escape(text[start : len(text) - end])
        marks = middle and f"<mark>{middle}</mark>"
        return f"{escape(text[:start])}{marks}{escape(text[len(text) - end :])}"

    return one(old), one(new)


def _heading(letter: str, run: Run) -> Markup:
    report, usage = run.report, run.report["usage"]
    new = "new " if "forked_from" in report["root"]["data"] else ""
    chats = counted(usage.get("chat_calls", 0), f"{new}model call")
    tools = counted(usage.get("tool_calls", 0), f"{new}tool call")
    facts = f"{report['status']} · {chats} · {tools}"
    name = element("b", f"{letter}: {report['name']}")
    return element("div", name, f" {report['run_id']}", element("p", facts, kind="muted"))


def _row(row: Row, outer: str, first: Row | None, texts: Texts) -> Iterator[str]:
    path = row.node["path"]
    is_open = not outer or bool(first and f"{first.node['path']}/".startswith(f"{path}/"))
    name = path.removeprefix(f"{outer}/")
    kind = f"tool {row.node['name']}" if row.node["kind"] == "tool" else row.node["kind"]
    yield "<details open>" if is_open else "<details>"
    # The browser scrolls to what has the focus.
    yield '<summary id="first" autofocus>' if row is first else "<summary>"
    yield f'<b>{escape(name)}</b> <span class="muted">{escape(kind)}</span>'
    yield f"{_tag(row, first)}</summary>"
    fields = [*_fields(row, texts)]
    for child in row.children:
        yield from _row(child, path, first, texts)
    yield from ('<div class="fields">', *fields, "</div></details>")


def _fields(row: Row, texts: Texts) -> Iterator[str]:
    for key, old, new in texts.of(row):
        is_changed = key in row.changed
        a, b = marked(old, new) if is_changed else (escape(old), escape(new))
        owner = f" of {row.node['name']}" if row.children else ""  # It follows their fields.
        yield f'<h3>{escape(key + owner)}</h3><div class="sides{" changed" if is_changed else ""}">'
        yield f'<pre class="red">\n{a}</pre><pre class="green">\n{b}</pre></div>'


def _tag(row: Row, first: Row | None) -> str:
    if not (row.a and row.b):
        tone, words = ("red", "only in A") if row.a else ("green", "only in B")
    else:
        tone, words = ("amber", "differs") if row.differs else ("grey", "same")
    parting = '<span class="tag violet">they first part here</span>' if row is first else ""
    return f'<span class="tag {tone}">{words}</span>{parting}'
