"""Evaluations with the scores that a test chooses."""

from tests.models import Responder
from thena import Agent
from thena.evals import Case, evaluate

RIGHT = {"right": lambda result, case: case.expected in result.text}


def answering(respond):
    """An agent that replies with `respond(prompt)`."""
    return Agent("clerk", Responder(lambda r: respond(r.messages[-1].content)), "Help.")


async def graded(scores, scorers=("right",), **options):
    """`scores` has each case's score, by its name or in a list. The agent replies with it."""
    scores = scores if isinstance(scores, dict) else {f"c{n}": s for n, s in enumerate(scores)}
    agent = answering(lambda prompt: str(scores[prompt]))
    read = dict.fromkeys(scorers, lambda result, case: float(result.text))
    return await evaluate(agent, map(Case, scores), read, **options)
