"""Routing: one agent names the topic, and code chooses who answers.

    python cookbook/routing.py "I was charged twice this month."

The router's answer is a typed value, so it can only name a route that exists. A route is any step:
here two are agents, and the rest go to a plain function, which calls no model.

It needs a stronger model than the embedded one, which sent a crash report to billing.
"""

from dataclasses import dataclass
from typing import Literal

from model_flags import chosen_model, command_line

from thena import Agent, Provider, RunContext, Step, branch, load_prompt, run_sync, seq


@dataclass
class Route:
    topic: Literal["billing", "technical", "other"]


def topic_of(ctx: RunContext) -> str:
    return ctx.output.topic


def hand_over(ctx: RunContext) -> str:
    return "I can't help with that. Please call the front desk."


def support(model: Provider) -> Step:
    def agent(role: str, **options) -> Agent:
        return Agent(role, model, load_prompt(f"prompts/routing_{role}.md"), **options)

    # In memory, the route is no part of the conversation that the specialist continues.
    router = agent("router", output=Route, output_to="memory")
    specialists = {topic: agent(topic) for topic in ("billing", "technical")}
    return seq(router, branch(topic_of, specialists, default=hand_over))


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("message", nargs="?", default="I was charged twice this month.")
    args = parser.parse_args()

    result = run_sync(support(chosen_model(args)), args.message, log=True)
    if result.status != "done":
        raise SystemExit(f"No answer: the run ended as {result.status!r}.")
    print(result.text)


if __name__ == "__main__":
    main()
