"""A refund agent that pauses before it pays, and is approved from a second process.

    python cookbook/refund.py ask "Order 1042 arrived broken. Please refund it."
    python cookbook/refund.py list
    python cookbook/refund.py approve RUN_ID CALL_ID
    python cookbook/refund.py deny RUN_ID CALL_ID "It was sold as seen."
    python cookbook/refund.py resume RUN_ID        # after a crash

Each command is a process of its own, and all that they share is refunds.db. Give each the same
model flags, before the command. The embedded model may ask for the wrong order, or ask twice.
"""

import asyncio
import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from model_flags import chosen_model, command_line

from thena import (
    Agent,
    App,
    Provider,
    RunContext,
    RunResult,
    ThenaError,
    ToolResult,
    load_prompt,
    loop,
    tool,
)
from thena.checkpoints import Checkpoints, SavedRun, SqliteCheckpoints, saved_run

PRICES = {1042: "$59.90", 1043: "$12.00"}
PAYMENTS = Path("payments.txt")  # It stands in for a payment service.


@tool(approval=True)
def refund(order: int, ctx: RunContext[None, Path]) -> ToolResult:
    """Pay the price of an order back to the customer.

    Args:
        order: The order's number.
    """
    if order not in PRICES:
        return ToolResult(f"There is no order {order}.", is_error=True)
    receipt = f"Refunded {PRICES[order]} for order {order}."
    with ctx.data.open("a", encoding="utf-8") as payments:
        print(receipt, file=payments)
    return ToolResult(receipt)


def refund_app(model: Provider, checkpoints: Checkpoints) -> App:
    clerk = Agent("clerk", model, load_prompt("prompts/refund.md"), tools=[refund])
    return App(loop(clerk), checkpoints=checkpoints)


def show(run: RunResult | SavedRun) -> None:
    print(f"{run.run_id}: {run.status}")
    for call in run.pending:
        print(f"  {call.id}: {call.name} {json.dumps(call.arguments)}")
    if not run.pending:
        print(f"  {run.text}")


async def carry_out(args: Namespace) -> None:
    checkpoints = SqliteCheckpoints("refunds.db")
    async with refund_app(chosen_model(args), checkpoints) as app:
        if args.command == "ask":
            show(await app.run(args.request, data=PAYMENTS))
        elif args.command == "list":
            for run in await checkpoints.runs():
                show(await saved_run(checkpoints, run.run_id))
        elif args.command == "resume":
            show(await app.resume(args.run_id, data=PAYMENTS))
        else:
            show(await app.resume(args.run_id, {args.call_id: args.decision}, data=PAYMENTS))


def with_commands(parser: ArgumentParser, **more: list[str]) -> ArgumentParser:
    """Add `ask`, `approve` and `deny`, and more commands, each with its arguments' names."""
    commands = parser.add_subparsers(dest="command", required=True)
    decision = ["run_id", "call_id"]
    table = {"ask": ["request"], "approve": decision, "deny": decision, **more}
    for name, arguments in table.items():
        command = commands.add_parser(name)
        for argument in arguments:
            command.add_argument(argument)
    commands.choices["approve"].set_defaults(decision=True)
    commands.choices["deny"].add_argument("decision", metavar="reason", nargs="?", default=False)
    return parser


def main() -> None:
    args = with_commands(command_line(__doc__), list=[], resume=["run_id"]).parse_args()
    try:
        asyncio.run(carry_out(args))
    except ThenaError as error:
        raise SystemExit(str(error)) from None


if __name__ == "__main__":
    main()
