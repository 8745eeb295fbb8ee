"""Agents that pass one conversation to each other. It is a loop round a branch."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from inspect import isawaitable
from typing import Any

from thena import wording
from thena.errors import DefinitionError
from thena.graph.agents import Agent, State
from thena.graph.context import RunContext
from thena.graph.steps import Workflow, branch, loop
from thena.graph.tools import Tool


def handoffs(
    *members: Agent[State],
    max_iterations: int | None = 10,
    max_fails: int | None = 5,
    on_exhausted: Callable[[RunContext[State], int], object] | None = None,
    on_fail: Callable[[RunContext[State], int], object] | None = None,
) -> Workflow[Any]:
    """Loop the active agent until it answers. Each can transfer the conversation to another.

    The active one is the member that spoke last in the history, or else the first. A member's
    `description` tells the others when to transfer to it. The options are those of `loop`.

    The tools are named `transfer_to_<name>`. Of several transfers in one reply, the last counts.
    """
    if len(members) < 2 or not all(isinstance(member, Agent) for member in members):
        raise DefinitionError("handoffs takes two or more agents, as in handoffs(triage, billing).")
    transfers = {member.name: _transfer_to(member) for member in members}
    targets = {transfer.name: name for name, transfer in transfers.items()}
    if len(targets) < len(members):
        raise DefinitionError("handoffs: each agent needs a name of its own, in ASCII letters.")

    def active(ctx: RunContext[Any]) -> str:
        for message in reversed(ctx.history):
            if message.agent in transfers and message.role == "assistant":
                return message.agent
            if message.agent in transfers and message.name in targets and not message.is_error:
                return targets[message.name]
        return members[0].name

    routes = {
        member.name: _with(member, [one for name, one in transfers.items() if name != member.name])
        for member in members
    }
    limits: Any = {"max_iterations": max_iterations, "max_fails": max_fails}
    turns = loop(branch(active, routes), **limits, on_exhausted=on_exhausted, on_fail=on_fail)
    return Workflow("handoffs", turns)


def _transfer_to(member: Agent[Any]) -> Tool[..., Any]:
    async def transfer() -> str:
        return wording.TRANSFERRED.format(name=member.name)

    name = re.sub(r"[^A-Za-z0-9_-]", "_", f"transfer_to_{member.name}")[:64]
    description = wording.TRANSFER.format(name=member.name, description=member.description)
    schema = {"type": "object", "properties": {}}
    return Tool(name, description.strip(), schema, transfer, idempotent=True)


def _with(member: Agent[Any], transfers: Sequence[Tool[..., Any]]) -> Agent[Any]:
    if not callable(own := member.tools):
        return replace(member, tools=[*own, *transfers])

    async def tools(ctx: RunContext[Any]) -> Any:
        chosen = await given if isawaitable(given := own(ctx)) else given
        return [*chosen, *transfers] if isinstance(chosen, list | tuple) else chosen

    return replace(member, tools=tools)
