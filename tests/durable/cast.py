"""Agents, tools, hooks and steps that tell a witness of their work, and leave marks in the run.

Each acts only on what it is given, never on a counter, so it does the same in any process.
The stored logs of version 1 were made with these: a change here must leave their run the same.
"""

import datetime
import zlib
from dataclasses import dataclass, field

from msgspec.structs import replace

from tests.durable.witness import shown
from thena import (
    Agent,
    Message,
    Pricing,
    Provider,
    Reply,
    RunContext,
    ToolCall,
    Usage,
    Workflow,
    as_tool,
    each,
    loop,
    seq,
    tool,
)


@dataclass
class Grade:
    score: int
    on: datetime.date


@dataclass
class Row:
    name: str
    marks: list[str] = field(default_factory=list)


@dataclass
class Desk:
    counts: dict[str, int] = field(default_factory=dict)
    rows: dict[str, list[Row]] = field(default_factory=dict)
    sheets: dict[str, list[dict[str, str]]] = field(default_factory=dict)
    grades: list[Grade] = field(default_factory=list)


def digest(text):
    return f"{zlib.crc32(text.encode()):08x}"


def lane(ctx):
    """Tells apart the items of an `each`, which run the same steps at the same time."""
    return digest(ctx.history[0].content)


def view(ctx):
    """All that a step can see, but for the state, which its siblings may be changing."""
    turns = [turn and (turn.agent, turn.text) for turn in (*ctx.turns, ctx.turn)]
    outcome = ctx.loop and (ctx.loop.iterations, ctx.loop.stopped_by)
    place = (ctx.iteration, ctx.item, len(ctx.history))
    return shown((ctx.output, ctx.outputs, ctx.memory[-3:], len(ctx.memory), turns, outcome, place))


class Model(Provider):
    """Replies with `respond(request, label)`: a text, a list of (tool, arguments), or a Reply."""

    model = "witnessed"
    pricing = Pricing(3, 15)

    def __init__(self, witness, name, respond, *, metered=True):
        self.witness, self.name, self.respond, self.metered = witness, name, respond, metered

    async def chat(self, request):
        label = f"{self.name} {digest(request.path)}"
        self.witness.requests.append((label, request.messages))
        try:
            said = self.respond(request, label)
        except Exception:
            self.witness.begin(f"chat {label}")
            raise
        await self.witness.work(f"chat {label}")
        usage = Usage(input_tokens=len(request.messages), output_tokens=2, cached_tokens=1)
        if isinstance(said, Reply):
            return said
        if isinstance(said, str):
            return Reply(said, usage=usage if self.metered else None)
        # As some servers do, it gives the same ids in every reply.
        calls = [ToolCall(f"call{index}", *one) for index, one in enumerate(said)]
        return Reply(tool_calls=calls, usage=usage)


OF_CALLS = ("before_tool", "approval", "look", "after_tool")


class Cast:
    """Builds the parts of a graph.

    A callback changes the state and the memory after its last `await`, unless its kind is one of
    `eager`. With any eager, each has a count of its own. With none, they share their counts.
    """

    def __init__(self, witness, eager=()):
        self.witness, self.eager = witness, eager

        @tool(idempotent=True)
        async def look(label: str, ctx: RunContext) -> str:
            await self.act(ctx, "look", label)
            return f"look {label}"

        @tool
        async def send(label: str) -> str:
            await witness.work(f"send {label}")
            return f"send {label}"

        @tool(approval=self.hook("approval", "pay", lambda call, _: call.arguments["amount"] > 5))
        async def pay(label: str, amount: int) -> str:
            await witness.work(f"pay {label} {amount}")
            return f"pay {label} {amount}"

        self.tools = [look, send, pay]

    async def act(self, ctx, kind, name, *, seen="", remembers=True, edit=None, meanwhile=None):
        """Do a piece of work, and count it. Returns what `meanwhile()` came to."""

        def change():
            key = f"{kind} {name} {lane(ctx)}" if self.eager else kind
            ctx.state.counts[key] = ctx.state.counts.get(key, 0) + 1
            if edit:
                edit(ctx)

        # The calls of a turn share its conversation, which is saved whenever one of them ends.
        remembers_early = kind in self.eager and kind not in OF_CALLS
        if kind in self.eager:
            change()
        if remembers and remembers_early:
            ctx.memory.append(f"{kind} {name}")
        value = await meanwhile() if meanwhile else None
        await self.witness.work(f"{kind} {name} {seen}".strip())
        if kind not in self.eager:
            change()
        if remembers and not remembers_early:
            ctx.memory.append(f"{kind} {name}")
        return value

    def hook(self, kind, name, value=lambda *arguments: None):
        async def hook(*arguments):
            ctx = next(one for one in arguments if isinstance(one, RunContext))
            call = arguments[0] if isinstance(arguments[0], ToolCall) else None
            own = (
                f"{name} {call.name} {' '.join(map(str, call.arguments.values()))}"
                if call
                else name
            )
            # A turn's calls run at once, so only one of them may write to the memory.
            await self.act(ctx, kind, own, remembers=not call or call.name == "look")
            return value(*arguments)

        return hook

    def step(self, name, value=lambda ctx: None, *, edit=None):
        """A function step. What it sees is part of its work's name, so a wrong view shows."""

        async def step(ctx):
            await self.act(ctx, "step", name, seen=view(ctx), edit=edit)
            return value(ctx)

        return step

    def agent(self, name, respond, *, metered=True, **options):
        return Agent(name, Model(self.witness, name, respond, metered=metered), name, **options)

    def worker(self, name, *wanted, tools=(), hooks=False, **options):
        """A loop that makes these calls in one turn, and answers. A number is a payment."""

        def respond(request, label):
            if request.messages[-1].role == "tool" or not wanted:
                return f"{label} read {len(request.messages)}"
            return [_call(one, label) for one in wanted]

        if hooks:
            values = {
                "before_prompt": lambda prompt, ctx: f"{prompt}, with {len(ctx.memory)} notes",
                "before_tool": _capped,
                "after_tool": lambda call, result, _: "seen" if call.name == "look" else None,
                "after_response": lambda answer, ctx: f"{answer}, checked",
            }
            options |= {kind: self.hook(kind, name, value) for kind, value in values.items()}
        return loop(self.agent(name, respond, tools=[*self.tools, *tools], **options))

    def grader(self, name, repairs=1, **options):
        """An agent with a typed output, which it gets right after that many repairs."""

        def respond(request, label):
            tries = sum(message.content == "No idea." for message in request.messages)
            return '{"score": 1, "on": "2026-01-02"}' if tries == repairs else "No idea."

        return self.agent(name, respond, output=Grade, **options)

    def own(self, name, step):
        """A workflow with a state of its own, which ends by telling what is in it."""
        tell = self.step(f"{name} tells", lambda ctx: f"{name} has {digest(shown(ctx.state))}")
        return Workflow(name, seq(step, tell), state=Desk)

    def boss(self, name, step, *wanted, **options):
        """A worker that also has `step` run as a sub-agent."""
        ask = as_tool(self.own(f"{name}_helper", step), "ask", "Ask.")
        return self.worker(name, "ask", *wanted, tools=[ask], **options)

    def caller(self, name, *runs):
        """A function step that makes each of these nested runs: a step, and maybe its budget."""

        async def caller(ctx):
            async def nested():
                results = [await ctx.run(step, name, budget=budget) for step, budget in runs]
                return [shown((one.status, one.output, one.state)) for one in results]

            return await self.act(ctx, "step", name, seen=view(ctx), meanwhile=nested)

        return caller

    def over_rows(self, name, step, count=3):
        """An `each` over parts of the state, two at a time, which edits them in place."""

        def rows(ctx):
            key = f"{name} {lane(ctx)}"
            return ctx.state.rows.setdefault(key, [Row(f"{key} {n}") for n in range(count)])

        def mark(word):
            return self.step(f"{name} {word}", edit=lambda ctx: ctx.item.marks.append(word))

        body = seq(mark("opened"), step, mark("closed"))
        return each(self.hook("items", name, rows), body, concurrency=2)

    def summary(self, name):
        """A step that rewrites the history and the memory, which a parallel branch may not."""

        def summarise(ctx):
            ctx.history[1:] = [Message("assistant", f"{len(ctx.history)} messages", agent=name)]
            ctx.memory = ctx.memory[-2:]

        return self.step(name, summarise)


def _call(wanted, label):
    if isinstance(wanted, int):
        return "pay", {"label": label, "amount": wanted}
    return wanted, {"prompt" if wanted == "ask" else "label": label}


def _capped(call, ctx):
    """Edits a large payment, so that what is approved and run is not what the model asked for."""
    is_large = call.arguments.get("amount", 0) > 50
    return replace(call, arguments=call.arguments | {"amount": 50}) if is_large else None
