"""A plugin that lets each user's role decide which tools may run.

    python cookbook/authorisation_plugin.py --role viewer "Cancel order 1042."
    python cookbook/authorisation_plugin.py --role clerk "Cancel order 1042."

The role travels in `data=`, which no model can read or change. The plugin also covers the tools
of sub-agents and nested runs.

The embedded model calls the right tool, but it takes a stronger one to tell the user of a refusal.
"""

from collections.abc import Collection, Mapping

from model_flags import chosen_model, command_line

from thena import (
    Agent,
    Plugin,
    RunContext,
    ToolCall,
    ToolResult,
    load_prompt,
    loop,
    run_sync,
    tool,
)

ALLOWED = {"viewer": {"order_status"}, "clerk": {"order_status", "cancel_order"}}
ORDERS = {1042: "packed", 1043: "waiting for stock"}


def authorisation(allowed: Mapping[str, Collection[str]]) -> Plugin:
    """Refuse every tool that is not listed for the role in `ctx.data`.

    List it first, so that no other plugin, such as a cache, can answer in its place.
    """

    async def check(call: ToolCall, ctx: RunContext[None, str], call_next) -> ToolResult:
        if call.name in allowed.get(ctx.data, ()):
            return await call_next(call)
        # The model reads a result, and can tell the user. An exception would fail the turn.
        return ToolResult(f"This user is not allowed to use {call.name}.", is_error=True)

    return Plugin("authorisation", tool=check)


@tool
def order_status(order: int) -> str:
    """Look up the status of an order."""
    return ORDERS.get(order, "There is no such order.")


@tool
def cancel_order(order: int) -> str:
    """Cancel an order."""
    if order not in ORDERS:
        raise LookupError(f"there is no order {order}")
    ORDERS[order] = "cancelled"
    return f"Order {order} is cancelled."


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("request", nargs="?", default="Cancel order 1042.")
    parser.add_argument("--role", choices=ALLOWED, default="viewer")
    args = parser.parse_args()

    prompt = load_prompt("prompts/authorisation_plugin.md")
    assistant = Agent("assistant", chosen_model(args), prompt, tools=[order_status, cancel_order])
    plugins = [authorisation(ALLOWED)]
    result = run_sync(loop(assistant), args.request, data=args.role, plugins=plugins, log=True)
    print(f"{result.status}: {result.text}\nOrders: {ORDERS}")


if __name__ == "__main__":
    main()
