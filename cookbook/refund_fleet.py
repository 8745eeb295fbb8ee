"""The agent of refund.py on two workers. Temporal queues its runs and holds those that wait.

    pip install ".[local,temporal]"
    temporal server start-dev
    export REFUNDS_DSN=postgresql://user:password@127.0.0.1/refunds
    python cookbook/refund_fleet.py work        # twice, in two terminals; model flags go before it
    python cookbook/refund_fleet.py ask "Order 1042 arrived broken. Please refund it."
    python cookbook/refund_fleet.py approve RUN_ID CALL_ID
    python cookbook/refund_fleet.py deny RUN_ID CALL_ID "It was sold as seen."
    python cookbook/refund_fleet.py cancel RUN_ID

Kill either worker at any time: the other takes its runs over, and no approval is paid twice.
Without REFUNDS_DSN the checkpoints go to refund_fleet.db, which serves one machine and one folder.
"""

import asyncio
import os
from argparse import Namespace
from contextlib import aclosing, suppress

from model_flags import chosen_model, command_line
from refund import PAYMENTS, refund_app, show, with_commands
from temporalio.client import Client

from thena import ThenaError
from thena.checkpoints import PostgresCheckpoints, SqliteCheckpoints
from thena.integrations.temporal import Fleet


async def work(fleet: Fleet, args: Namespace) -> None:
    async with refund_app(chosen_model(args), fleet.checkpoints) as app:
        # `data` is built here, so a real payment service's key would never pass through Temporal.
        worker = fleet.worker({"refund": app}, data=lambda submission: PAYMENTS, concurrency=4)
        print("Waiting for runs. Stop with Ctrl-C.", flush=True)
        await worker.run()


async def carry_out(args: Namespace) -> None:
    dsn = os.environ.get("REFUNDS_DSN")
    checkpoints = PostgresCheckpoints(dsn) if dsn else SqliteCheckpoints("refund_fleet.db")
    async with aclosing(checkpoints):
        fleet = Fleet(await Client.connect(args.temporal), checkpoints, task_queue="refunds")
        if args.command == "work":
            await work(fleet, args)
        elif args.command == "ask":
            show(await fleet.wait(await fleet.submit("refund", args.request)))
        elif args.command == "cancel":
            await fleet.cancel(args.run_id)
        else:
            await fleet.decide(args.run_id, {args.call_id: args.decision})
            show(await fleet.wait(args.run_id))


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--temporal", default="127.0.0.1:7233", help="the server's host:port")
    args = with_commands(parser, work=[], cancel=["run_id"]).parse_args()
    try:
        with suppress(KeyboardInterrupt):
            asyncio.run(carry_out(args))
    except ThenaError as error:
        raise SystemExit(str(error)) from None


if __name__ == "__main__":
    main()
