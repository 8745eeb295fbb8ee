"""Wherever a cost is shown, it is a lower bound if a reply had no price."""

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from thena import Agent, App, Pricing, Reply, Usage, seq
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
