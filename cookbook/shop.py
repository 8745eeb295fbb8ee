"""The shop behind support_desk.py: its login, its orders, and its agents' tools and prompts.

Users and orders are tables in memory, which stand in for your own.

The desk answers 400 to a blank message, 401 to an unknown token, 403 to a user who may not do that,
404 if no such call is pending, 409 if the thread is busy or another decision came first, 413 to a
body over 8 KB, and 422 to a decision that does not fit or a body that is not UTF-8. After a failed
run (500) or a store that is down (503), the thread stays usable.
"""

import secrets
from dataclasses import dataclass
from typing import Annotated

from aiohttp import web
from msgspec import Meta

from thena import Agent, Provider, RunContext, ToolResult, load_prompt, tool


@dataclass(frozen=True)
class User:
    name: str
    is_staff: bool = False


@dataclass
class Order:
    customer: str
    dollars: int
    refunded: int = 0


USERS = {secrets.token_hex(16): user for user in (User("ada"), User("bob"), User("sam", True))}
TOKENS = "\n".join(f"{user.name}: {token}" for token, user in USERS.items())
ORDERS = {1042: Order("ada", 60), 1043: Order("bob", 12), 1044: Order("sam", 30)}


def logged_in(request: web.Request) -> User:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer" or token not in USERS:
        raise web.HTTPUnauthorized(headers={"WWW-Authenticate": "Bearer"})
    return USERS[token]


@tool(external=True)
def ask_customer(question: str) -> str:
    """Ask the customer something that only they know."""


@tool
def list_orders(ctx: RunContext[None, str]) -> dict[int, Order]:
    """List the customer's orders."""
    return {number: order for number, order in ORDERS.items() if order.customer == ctx.data}


@tool(approval=True)
async def refund(
    order: int, dollars: Annotated[int, Meta(gt=0)], ctx: RunContext[None, str]
) -> ToolResult:
    """Pay money back for one of the customer's orders."""
    if (bought := list_orders(ctx).get(order)) is None:
        return ToolResult(f"The customer has no order {order}.", is_error=True)
    if dollars > (left := bought.dollars - bought.refunded):
        return ToolResult(f"At most ${left} can be refunded.", is_error=True)
    bought.refunded += dollars
    return ToolResult(f"Refunded ${dollars} for order {order}.")


def agents(model: Provider) -> list[Agent]:
    """Each tool reads the customer from `ctx.data`, and so no model can name another."""
    roles = {
        "triage": ("Greets the customer, and takes what fits nobody else.", []),
        "billing": ("Handles orders and refunds.", [ask_customer, list_orders, refund]),
        "tech": ("Helps with a product that does not work.", [ask_customer]),
    }
    return [
        Agent(role, model, load_prompt(f"prompts/shop_{role}.md"), tools=tools, description=job)
        for role, (job, tools) in roles.items()
    ]
