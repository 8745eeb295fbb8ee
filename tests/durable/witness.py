"""A store that knows what had been done by each save, and what a resumed run is held to.

Every prefix of a log is a checkpoint. Nothing here looks into an entry: the models, tools and
hooks tell the witness when they begin and end, and it files that under the saves that it is given.
"""

import asyncio
import zlib
from collections import Counter
from dataclasses import is_dataclass

import msgspec

from tests.durable.stores import ListStore
from tests.models import assert_paired
from thena import ThenaError
from thena.checkpoints import saved_run

RUN_ID = "r"
AT_MOST_ONCE = ("send ", "pay ")  # How the work of a tool that is not idempotent is named.
UNKNOWN = "tool error: outcome is unknown"
# A checkpoint keeps thena's sentences as they were worded, so each is known by a phrase.
PHRASES = (
    "outcome is unknown",
    "Too much.",
    "denied",
    "Jammed.",
    "invalid",
    "no_such_tool",
    "cut off",
)


class Save(msgspec.Struct):
    entry: str
    ended: list[str]  # The work that ended since the save before, and so must be in this one.
    began: list[str]  # The work that began while this was the last entry stored.


class End(msgspec.Struct):
    """What a run came to, in values that can be stored, with the work that it took."""

    status: str
    output: str
    state: str
    history: list[str]
    usage: dict[str, float]
    began: list[str]
    ended: list[str]


class Witness(ListStore):
    def __init__(self):
        super().__init__()
        self.rewind([])

    def rewind(self, saves):
        """Go back to where a process that was killed after these saves left the store."""
        self.saves = [Save(save.entry, save.ended, save.began.copy()) for save in saves]
        self.entries = [save.entry.encode("latin-1") for save in saves]
        self.unsaved, self.requests = [], []
        self.failures = {}  # What the work of each name raises, once.

    async def append(self, run_id, owner, entry, **options):
        ended, self.unsaved = self.unsaved, []
        await asyncio.sleep(0)  # The run goes on while its entry is on the way.
        await super().append(run_id, owner, entry, **options)
        self.saves.append(Save(entry.decode("latin-1"), ended, []))

    def begin(self, name):
        self.saves[-1].began.append(name)

    def end(self, name):
        self.unsaved.append(name)

    async def work(self, name):
        """Take a few turns of the loop, in which siblings save. The caller awaits nothing more."""
        self.begin(name)
        for _ in range(1 + zlib.crc32(name.encode()) % 8):
            await asyncio.sleep(0)
        if name in self.failures:
            raise self.failures.pop(name)
        self.end(name)

    async def finish(self, app, budgets=(), **start):
        """Start or resume the run, and see it through its pauses, budgets and planned failures."""
        budgets, planned = iter(budgets), list(self.failures.values())
        pending = (await saved_run(self, RUN_ID)).pending if self.entries else []
        for _ in range(200):
            decisions, pending = self.decide(pending), []
            try:
                if self.entries:
                    result = await app.resume(RUN_ID, decisions, budget=next(budgets, None))
                else:
                    result = await app.run("go", run_id=RUN_ID, budget=next(budgets, None), **start)
            except ThenaError as error:
                if error not in planned:
                    raise
                continue
            assert_paired(result.history)
            if result.status not in ("paused", "over_budget"):
                return self.end_of(result)
            pending = result.pending
        raise AssertionError("The run gets no further.")

    def decide(self, pending):
        """Decide two calls by their amounts, and leave the others waiting."""
        for call in pending[:2]:
            self.end(f"decide {call.arguments}")
        verdicts = {20: False, 30: "Too much."}
        return {call.id: verdicts.get(call.arguments["amount"], True) for call in pending[:2]}

    def end_of(self, result):
        ids = [call.id for message in result.history for call in message.tool_calls]
        assert len(ids) == len(set(ids))
        counts = ("chat_calls", "tool_calls", "input_tokens", "output_tokens", "cached_tokens")
        usage = {name: getattr(result.usage, name) for name in (*counts, "unmetered_calls")}
        return End(
            result.status,
            shown(result.output),
            shown(result.state),
            gist(result.history),
            usage | {"cost_usd": round(result.usage.cost_usd, 9)},
            sorted(name for save in self.saves for name in save.began),
            sorted(name for save in self.saves for name in save.ended),
        )


def shown(value):
    """Like `repr`, so that types count, but blind to the order in which a dict was filled."""
    if is_dataclass(value):
        return type(value).__name__ + shown(vars(value))
    if isinstance(value, dict):
        return "{" + ", ".join(sorted(f"{key!r}: {shown(one)}" for key, one in value.items())) + "}"
    if isinstance(value, list | tuple):
        return f"{type(value).__name__}({', '.join(map(shown, value))})"
    return repr(value)


def gist(messages):
    """A line for each message. Call ids are left out, since they may depend on timing."""
    return [_line(message) for message in messages]


def _line(message):
    words = next((phrase for phrase in PHRASES if phrase in message.content), message.content)
    if message.role == "tool":
        return f"tool error: {words}" if message.is_error else f"tool: {words}"
    calls = "".join(f" {call.name}{call.arguments}" for call in message.tool_calls)
    return f"{message.agent or message.role}: {words}{calls}"


def assert_same_end(end, right, requests, right_requests, *, spare_tools=0, may_lose=False):
    """`end` is `right`, but for the tools that were interrupted, whose outcome is unknown.

    A cancellation can come between a tool's save and its start. So `spare_tools` may have been
    counted though they never began, and with `may_lose` such a tool may be unknown.
    """
    ended, due, began = Counter(end.ended), Counter(right.ended), Counter(end.began)
    lost = {name for name in due - ended if name.startswith(AT_MOST_ONCE)}
    assert not ended - due, f"Repeated, or done differently: {ended - due}"
    assert (due - ended).keys() == lost, f"Left out: {due - ended}"
    assert not [name for name in began if name.startswith(AT_MOST_ONCE) and began[name] > 1]
    assert may_lose or lost <= began.keys(), f"Unknown, but never begun: {lost - set(began)}"

    def in_doubt(lines):
        return [UNKNOWN if line.removeprefix("tool: ") in lost else line for line in lines]

    for name, messages in requests:
        sent, wanted = gist(messages), in_doubt(gist(right_requests[name]))
        assert sent == wanted, f"{name} was sent {sent}, not {wanted}"
    wanted = msgspec.structs.replace(right, history=in_doubt(right.history))
    for part in ("status", "output", "state", "history"):
        got = getattr(end, part)
        assert got == getattr(wanted, part), f"The {part} is {got}, not {getattr(wanted, part)}"

    # A call that was interrupted and made again may count twice. Only a reply has tokens.
    again = Counter(name.split()[0] for name in (began - Counter(right.began)).elements())
    slack = {"chat_calls": again["chat"], "tool_calls": again["look"] + spare_tools}
    for name, least in right.usage.items():
        assert least <= end.usage[name] <= least + slack.get(name, 0), (name, end.usage, least)
