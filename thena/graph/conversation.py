"""One conversation in progress. A run, each parallel branch and each item of `each` has its own."""

from typing import Any, Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from thena.errors import DefinitionError
from thena.values.messages import Message
from thena.values.results import LoopOutcome, Status, Turn

Outcome: TypeAlias = Literal["answered", "failed", "acted"]


class Scope(Struct):
    """What the steps of one conversation hand on to each other."""

    history: list[Message] = []
    memory: list[str] = []
    filed: dict[str, str] = {}  # The memory entry of each agent with output_to="memory".
    task: Message | None = None  # The prompt that began it.
    output: Any = None
    status: Status = "done"  # The run's status, if it were to end here.
    fell_short: bool = False  # Whether the output is cut, blank, refused or given up on.
    last_turns: tuple[Turn, ...] = ()  # One, or after branches, those of every branch.
    outputs: list[Any] = []
    turns: list[Turn | None] = []
    loop: LoopOutcome | None = None

    def turns_under(self, path: str) -> tuple[Turn, ...]:
        """The last turns, if they were taken under `path`."""
        turns = self.last_turns
        return turns if turns and turns[0].path.startswith(path) else ()

    def outcome_under(self, path: str) -> Outcome:
        """Whether the last turns under `path` all had text and no tool call, or all failed."""
        outcome: Outcome | None = None
        for turn in self.turns_under(path):
            own: Outcome = "failed" if turn.failed else "acted" if turn.calls else "answered"
            outcome = own if outcome in (None, own) else "acted"
        return outcome or "acted"

    def conclude(self, output: Any, status: Status, turn: Turn | None = None) -> None:
        self.output, self.status, self.fell_short = output, status, status == "truncated"
        if turn:
            self.last_turns = (turn,)

    def ending(self) -> "Scope":
        """How the conversation ended, without its history."""
        return replace(self, history=[], memory=[], filed={}, task=None, outputs=[], turns=[])

    def file(self, agent: str, entry: str | None) -> None:
        """Put `entry` in the memory, in place of the agent's earlier one. `None` removes that."""
        earlier = self.filed.pop(agent, None)
        index = (
            self.memory.index(earlier) if earlier and earlier in self.memory else len(self.memory)
        )
        self.memory[index : index + 1] = [] if entry is None else [entry]
        if entry is not None:
            self.filed[agent] = entry

    def fork(self) -> "Scope":
        """A scope that starts as this one, and shares nothing editable with it."""
        return replace(
            self,
            history=self.history.copy(),
            memory=self.memory.copy(),
            filed=self.filed.copy(),
            status="done",
            fell_short=False,
            last_turns=self.last_turns[-1:],
        )

    def gather(self, branches: list["Scope"], path: str) -> None:
        """Note how each branch under `path` ended. One that fell short gives its status to all."""
        taken = [branch.turns_under(f"{path}/") for branch in branches]
        self.outputs = [branch.output for branch in branches]
        self.turns = [turns[-1] if turns else None for turns in taken]
        self.last_turns = tuple(turn for turns in taken for turn in turns) or self.last_turns
        worst = min(branches, key=lambda b: (not b.fell_short, b.status == "done"), default=Scope())
        self.status, self.fell_short = worst.status, worst.fell_short

    def merge(self, branch: "Scope", start: "Scope", place: str) -> None:
        """Take in what `branch` has added since it was forked from `start`."""
        filers = {
            new: agent for agent, new in branch.filed.items() if new != start.filed.get(agent)
        }
        inherited = len(start.memory)
        pairs = zip(start.memory, branch.memory, strict=False)
        if (
            branch.history[: len(start.history)] != start.history
            or len(branch.memory) < inherited
            or any(new != old and new not in filers for old, new in pairs)
        ):
            raise DefinitionError(
                f"Parallel branch {place} changed the history or memory that it inherited, so it "
                "can't be merged. Only append in a branch, and edit before or after the parallel."
            )
        self.history += branch.history[len(start.history) :]
        for index, entry in enumerate(branch.memory):
            if entry in filers:
                self.file(filers[entry], entry)
            elif index >= inherited:
                self.memory.append(entry)
