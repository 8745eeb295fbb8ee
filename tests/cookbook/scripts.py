"""Runs a cookbook script as its user does, but on a scripted model."""

import sys
from contextlib import nullcontext
from unittest.mock import patch

from tests.models import Responder


def run_script(script, model, *arguments):
    """With no `model`, the script chooses its own."""
    with (
        patch.object(script, "chosen_model", lambda args: model) if model else nullcontext(),
        patch.object(sys, "argv", [script.__file__, *map(str, arguments)]),
    ):
        script.main()


def by_agent(**scripts):
    """A model that gives each agent its own replies in order, and then repeats the last."""

    def respond(request):
        agent = request.path.split("/")[-2]
        [replies] = [replies for name, replies in scripts.items() if agent.endswith(name)]
        reply = replies.pop(0) if len(replies) > 1 else replies[0]
        return reply(request) if callable(reply) else reply

    return Responder(respond)


def last_message(request):
    return request.messages[-1].content
