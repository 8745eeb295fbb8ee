"""One large graph, and the program that stored its runs as checkpoints of version 1.

Never run it on a later release, nor change the graph: the logs stand for what users have stored.
"""

import asyncio
import gzip
from pathlib import Path

import msgspec

from tests.durable.cast import Cast, Desk, Model, Row
from tests.durable.witness import End, Save, Witness
from thena import (
    Agent,
    App,
    Budget,
    Message,
    ProviderError,
    Reply,
    ToolCall,
    ToolResult,
    Workflow,
    branch,
    loop,
    parallel,
    seq,
    tool,
)

FILE = Path(__file__).with_name("version_1.json.gz")


class Stored(msgspec.Struct):
    end: End  # Of the run that only pauses.
    logs: dict[str, list[Save]]


def load():
    return msgspec.json.decode(gzip.decompress(FILE.read_bytes()), type=Stored)


def start():
    """What the run is given beside its prompt."""
    earlier = [Message("user", "Hello."), Message("assistant", "Hello there.")]
    return {"history": earlier, "memory": ["seeded"], "state": Desk(rows={"seeded": [Row("one")]})}


def graph(witness):
    cast = Cast(witness)
    steps = seq(
        approvals(cast),
        loops(cast),
        odd_turns(cast),
        cast.summary("summary"),
        cast.worker("early", "look"),
        nested_runs(cast),
        typed_values(cast),
    )
    return Workflow("all", steps, state=Desk)


def approvals(cast):
    """10 is approved, 20 denied, 30 denied with a reason, 90 edited and approved, 1 let through."""
    return seq(
        cast.worker("clerk", "look", "send", 90, 20, 1, hooks=True),
        parallel(
            cast.worker("payer", 30, "send"),
            cast.boss("boss", cast.worker("aide", 10, "look", hooks=True), "send"),
            cast.own("side", cast.worker("planner", "look", output_to="memory")),
            cast.worker("cashier", 10),
        ),
        cast.step("after parallel"),
    )


def loops(cast):
    def hooks(name, *kinds):
        return {kind: cast.hook(kind, name) for kind in kinds}

    blank = cast.agent("blank", lambda request, label: "", metered=False)
    routes = {
        "first": loop(
            cast.step("spin", lambda ctx: ctx.iteration),
            until=cast.hook("until", "spin"),
            max_iterations=2,
            **hooks("spin", "on_exhausted"),
        ),
        "never": cast.step("never"),
    }
    return seq(
        loop(
            parallel(cast.worker("noter", output_to="memory"), cast.step("beside")),
            branch(
                cast.hook(
                    "select", "route", lambda ctx: "first" if ctx.iteration == 1 else "other"
                ),
                routes,
                default=loop(
                    blank, max_fails=2, **hooks("blank", "on_fail", "until", "on_exhausted")
                ),
            ),
            cast.step("round", lambda ctx: f"round {ctx.iteration}"),
            until=cast.hook("until", "rounds", lambda ctx: ctx.iteration == 2),
        ),
        cast.step("after loops"),
    )


def odd_turns(cast):
    witness = cast.witness

    @tool
    def post(label: str) -> str:
        witness.begin(f"send {label}")
        witness.end(f"send {label}")
        return f"send {label}"

    @tool(idempotent=True)
    async def jam(label: str) -> str:
        await witness.work(f"look {label}")
        raise OSError("Jammed.")

    def refuse(call, ctx):
        return ToolResult("Not today.", is_error=True) if call.name == "send" else None

    def down(request, label):
        raise ProviderError("The model is down.")

    def cut(request, label):
        calls = [ToolCall("", name, {"label": label}) for name in ("look", "send")]
        return Reply(tool_calls=calls, finish="length")

    hasty = cast.agent("hasty", cut, tools=cast.tools)
    was_cut = cast.step("was cut", lambda ctx: ctx.turn.truncated)
    guard = cast.hook("before_tool", "clumsy", refuse)
    made = Model(witness, "made", lambda request, label: label)
    return seq(
        loop(hasty, was_cut, until=lambda ctx: True),
        cast.step("after hasty"),
        cast.worker("poster", "post", tools=[post]),
        cast.worker("clumsy", "send", "jam", "no_such_tool", tools=[jam], before_tool=guard),
        cast.agent("down", down, on_error=cast.hook("on_error", "down", lambda *_: "Sorry.")),
        Agent("canned", made, run=cast.hook("run", "canned", lambda last, ctx: f"After {last}")),
        Agent("made", lambda ctx: made),
    )


def nested_runs(cast):
    stopper = seq(cast.step("stop", lambda ctx: ctx.stop() or "stopped"), cast.step("unreached"))
    spender = seq(cast.worker("thrifty"), cast.worker("wasteful"))
    graded = seq(cast.worker("inner", "send"), cast.grader("judge"))
    [looker] = cast.worker("looker", "look").steps
    caller = cast.caller(
        "caller",
        (Workflow("graded", graded, state=Desk), None),
        (Workflow("stopper", stopper, state=Desk), None),
        (Workflow("spender", spender, state=Desk), Budget(max_chat_calls=1)),
        (Workflow("unanswered", loop(looker, until=lambda ctx: True), state=Desk), None),
        (cast.own("last", cast.step("inside")), None),
    )
    return seq(caller, cast.step("after caller"))


def typed_values(cast):
    def raise_score(ctx):
        ctx.output.score += len(ctx.item.marks)

    def keep(ctx):
        ctx.state.grades += ctx.output

    prompt = cast.hook("before_prompt", "strict", lambda prompt, ctx: f"Try {len(ctx.memory)}.")
    pays = branch(
        lambda ctx: ctx.item.name[-1], {"1": cast.worker("buyer", 10)}, default=cast.step("free")
    )
    return seq(
        cast.over_rows("rows", seq(pays, cast.grader("grader"), cast.step("raise", raise_score))),
        cast.step("keep", keep),
        cast.worker("late", "look"),
        cast.grader("strict", repairs=2, before_prompt=prompt),
        cast.step("last", lambda ctx: (ctx.output, {"all": ctx.outputs}, {True}, ctx.memory[:])),
    )


async def record():
    """A run that only pauses, and one that also fails and runs out of budget, again and again."""
    witness = Witness()
    async with App(graph(witness), checkpoints=witness) as app:
        end = await witness.finish(app, **start())
        paused = witness.saves
        witness.rewind([])
        for doomed in ("chat payer", "after_response clerk", "step after loops", "chat grader"):
            name = next(name for name in end.ended if name.startswith(doomed))
            witness.failures[name] = ProviderError("The line is dead.")
        budgets = [Budget(max_tool_calls=1), *(Budget(max_chat_calls=n) for n in range(1, 99, 2))]
        await witness.finish(app, budgets, **start())
    stored = Stored(end, {"paused": paused, "troubled": witness.saves})
    FILE.write_bytes(gzip.compress(msgspec.json.encode(stored), mtime=0))


if __name__ == "__main__":
    asyncio.run(record())
