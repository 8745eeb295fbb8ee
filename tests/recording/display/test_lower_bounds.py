"""Wherever a cost is shown, it is a lower bound if a reply had no price."""

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.browser import browser_page, rows, shows
from thena import Agent, App, Pricing, Reply, Usage, run, seq
from thena.integrations.otel import opentelemetry
from thena.testing import Scripted


def two_models(second=None):
    reply = Reply("ok", usage=Usage(input_tokens=1_000_000))
    first = Agent("priced", Scripted(reply, pricing=Pricing(2, 2)))
    return seq(first, Agent("other", Scripted(reply, pricing=second)))


@pytest.mark.parametrize("second", [None, Pricing(0, 0)], ids=["unpriced", "free"])
async def test_the_log_the_bar_the_card_and_the_spans_mark_it(second, capsys):
    spans, tracers = InMemorySpanExporter(), TracerProvider()
    tracers.add_span_processor(SimpleSpanProcessor(spans))
    async with App(two_models(second), log=True, plugins=[opentelemetry(tracers)]) as app:
        [result] = await app.map(["Hi"], progress=True)

    shown, mark = "".join(capsys.readouterr()), "" if second else "≥ "
    assert f"cost {mark}$2.0000" in shown
    assert ("≥ $2.0000" in shown.replace("cost ≥", "")) == bool(mark)
    assert ("≥ $2.0000" in result._repr_html_()) == bool(mark)
    counts = [span.attributes.get("thena.unpriced_calls", 0) for span in spans.get_finished_spans()]
    assert sum(counts) == bool(mark)


@pytest.mark.real
async def test_the_report_and_the_index_mark_it(chromium, tmp_path):
    await run(two_models(), "Hi", report=tmp_path, run_id="one")

    async with browser_page(chromium, (tmp_path / "index.html").as_uri()) as page:
        await shows(page, "≥ $2.00")
        await page.goto((tmp_path / "one" / "report.html").as_uri())
        await shows(page, "≥ $2.00")
        await rows(page, "chat").first.click()
        await page.get_by_text("$2.00", exact=True).wait_for()
