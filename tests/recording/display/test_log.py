import asyncio
import io
import logging
import re
import sys

import pytest
import structlog
from structlog.testing import LogCapture

from tests.recording.runs import KEY, echoing, review
from thena import (
    Agent,
    App,
    DefinitionError,
    Fallback,
    Plugin,
    ProviderError,
    Reply,
    branch,
    each,
    loop,
    run,
    seq,
)
from thena.testing import Scripted


def timeless(log):
    return re.sub(r"[\d.]+ m?s\b", "T", log)


async def test_the_log_draws_the_tree_on_stderr(capsys):
    await run(echoing("private"), "Go", log=True, run_id="one")

    output = capsys.readouterr()
    assert output.out == ""
    assert timeless(output.err).splitlines() == [
        "one ╭─ workflow echoer",
        "one │  ╭─ loop",
        "one │  │  ╭─ agent echoer  iteration 1",
        "one │  │  ├─ ✓ chat scripted  T",
        "one │  │  │  ╭─ tool echo",
        "one │  │  │  ╰─ ✓ tool echo  T",
        "one │  │  ╰─ ✓ agent echoer  T",
        "one │  │  ╭─ agent echoer  iteration 2",
        "one │  │  ├─ ✓ chat scripted  T",
        "one │  │  ╰─ ✓ agent echoer  T",
        "one │  ╰─ ✓ loop  T · 2 iterations · stopped by until",
        "one ╰─ ✓ workflow echoer  done · T · 2 chats · 1 tool call",
    ]


async def test_nothing_is_printed_unless_asked(capsys, tmp_path):
    await run(review(), "Go", report=tmp_path)

    assert capsys.readouterr() == ("", "")


async def test_each_line_says_which_run_and_branch_it_belongs_to(capsys):
    results = await asyncio.gather(*[run(review(), "Go", log=True) for _ in range(2)])

    lines = timeless(capsys.readouterr().err).splitlines()
    first, second = ([x[9:] for x in lines if x.startswith(r.run_id[:8])] for r in results)
    assert sorted(first) == sorted(second)
    assert len(first) + len(second) == len(lines)
    assert all(line.endswith("[branch 2]") for line in first if "critic" in line)
    assert any(
        line.endswith("1,200 → 30 tokens · $0.0013 · rescued call  [branch 1]") for line in first
    )
    assert any(line.endswith("✗ tool made_up  T  [branch 1, call 2]") for line in first)


async def test_the_log_tells_what_was_unusual(capsys):
    def cache(request, ctx, call_next):
        return Reply("Cached.") if ctx.item else call_next(request)

    model = Fallback(
        Scripted(ProviderError("down")), Scripted(Reply("A", finish="length", attempts=3))
    )
    agent = Agent("agent", model)
    step = loop(branch(lambda ctx: "left", {"left": agent}), each(lambda ctx: ["a"], agent), agent)
    with pytest.raises(DefinitionError):
        await run(step, "Go", log=True, plugins=[Plugin("cache", chat=cache)])

    log = capsys.readouterr().err
    for fact in ("cut off · 3 attempts · 1 fallback", "route left", "1 item", "from a plugin"):
        assert fact in log
    assert "✗ agent" in log
    assert "DefinitionError: Scripted has no reply left" in log


async def test_verbose_adds_content_with_escapes_and_newlines_as_text(capsys):
    hostile = "a\x1b[2J\r\nforged\x9b\u202e"
    await run(echoing(hostile, "x" * 1000), "Привет", log="verbose", run_id="one")

    log = capsys.readouterr().err
    assert "prompt: Привет" in log
    assert r"result: a\x1b[2J\r\nforged\x9b\u202e" in log
    assert "x… (600 more characters)" in log
    assert "reply: Done." in log
    assert all(line.startswith("one ") and line.isprintable() for line in log.splitlines())


async def test_colour_is_for_terminals(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", Terminal())
    await run(echoing(), "Go", log=True)

    assert "\x1b[32m✓ \x1b[0m" in sys.stderr.getvalue()


async def test_a_stderr_that_is_not_utf8_escapes_what_it_cannot_show(monkeypatch):
    # Python's own stderr always has this handler.
    monkeypatch.setattr(sys, "stderr", io.TextIOWrapper(io.BytesIO(), "cp1252", "backslashreplace"))
    await run(echoing(), "é日", log="verbose", run_id="one")

    assert "prompt: é\\u65e5" in sys.stderr.buffer.getvalue().decode("cp1252")


async def test_a_streamed_run_is_logged_without_its_deltas(capsys):
    async with App(echoing(), log="verbose") as app:
        await app.start("Go")

    assert capsys.readouterr().err.count("reply: Done.") == 1


async def test_a_structlog_logger_gets_fields_without_content(capsys):
    def fail(ctx):
        ctx.annotate(ticket="T-1")
        raise ValueError(f"bad\n{KEY}")

    capture = LogCapture()
    logger = structlog.wrap_logger(structlog.ReturnLogger(), [capture]).bind(tenant="acme")
    async with App(seq(echoing("private"), fail), log=logger) as app:
        with pytest.raises(ValueError):
            await app.start("private", run_id="one")

    started, ended = (entry for entry in capture.entries if entry["node"] == "fail")
    assert (started["event"], started["run_id"], started["tenant"]) == (
        "node_started",
        "one",
        "acme",
    )
    assert (ended["event"], ended["log_level"]) == ("node_finished", "warning")
    assert (ended["error"], ended["data"]) == (r"ValueError: bad\n[REDACTED]", {"ticket": "T-1"})
    assert "private" not in repr(capture.entries)
    assert capsys.readouterr().err == ""


async def test_the_fields_fit_a_standard_log_record(caplog):
    caplog.set_level(logging.INFO)
    processors = [structlog.stdlib.render_to_log_kwargs]
    await run(echoing(), "Go", log=structlog.wrap_logger(logging.getLogger("app"), processors))

    assert {record.name for record in caplog.records} == {"app"}


async def test_structlog_is_left_unconfigured():
    await run(echoing(), "Go", log=True)

    assert not structlog.is_configured()


@pytest.mark.parametrize("log", ["debug", 2, logging.getLogger("app")])
def test_a_wrong_log_is_refused(log):
    with pytest.raises(DefinitionError, match="log= takes"):
        App(echoing(), log=log)
