"""A model with a small context, and work that outgrows it."""

import re

from tests.models import Responder, assert_paired
from thena import Agent, ContextOverflowError, Message, Reply, Usage, loop, tool
from thena.testing import call
from thena.text import as_text

TASK = "THE TASK: read every page."


@tool(idempotent=True)
async def read(page: int, words: int = 60) -> str:
    """Read a page."""
    return f"FACT{page} " + "word " * words


class Small(Responder):
    """Refuses more than `context` tokens, of `width` characters each."""

    def __init__(self, respond, context=4000, *, width=4, metered=True):
        super().__init__(self._within_context)
        self._answer, self.context, self.width, self.metered = respond, context, width, metered
        self.taken, self.refused = [], []

    def tokens(self, request):
        parts = [[m.role, m.content, m.tool_calls] for m in request.messages]
        images = sum(len(message.images) for message in request.messages)
        return int(len(as_text([parts, request.tools])) / self.width) + 800 * images

    def _within_context(self, request):
        assert_paired(request.messages)
        if (tokens := self.tokens(request)) > self.context:
            self.refused.append(request)
            raise ContextOverflowError("The prompt is too long.")
        self.taken.append(request)
        said, usage = self._answer(request), Usage(input_tokens=tokens) if self.metered else None
        if isinstance(said, Reply):
            return said
        return (
            Reply(said, usage=usage)
            if isinstance(said, str)
            else Reply(tool_calls=said, usage=usage)
        )


def reading(pages, words=60):
    """Reads the page after the last that it was sent, and so needs no state of its own."""

    def respond(request):
        found = re.match(r"FACT(\d+)", request.messages[-1].content)
        page = int(found[1]) + 1 if found else 1
        return [call("read", page=page, words=words)] if page <= pages else "Done."

    return respond


def facts_in(*texts):
    return sorted({int(n) for text in texts for n in re.findall(r"FACT(\d+)", text)})


def noting(request):
    """A summary that keeps the first and the last few facts, and so shows what it was given."""
    facts = facts_in(request.messages[-1].content)
    return "NOTES " + " ".join(f"FACT{n}" for n in facts[:1] + facts[1:][-3:])


def reader(model, **options):
    return loop(Agent("reader", model, "Read.", tools=[read], **options), max_iterations=None)


def texts(request):
    return [message.content for message in request.messages]


def sent(model):
    return [[(m.role, m.content) for m in request.messages] for request in model.taken]


def long_chat(exchanges, words=60):
    asked = [Message("user", f"Question {n}?") for n in range(exchanges)]
    answers = [Message("assistant", f"FACT{n} " + "word " * words) for n in range(exchanges)]
    return [message for pair in zip(asked, answers, strict=True) for message in pair]
