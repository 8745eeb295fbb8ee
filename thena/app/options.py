"""The options of an app and of a run, and their checks."""

import re
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, Union

from aiohttp import ClientSession
from typing_extensions import TypedDict

from thena.durable.store import Checkpoints, record_of
from thena.errors import DefinitionError
from thena.graph.agents import Agent
from thena.graph.as_tool import walk
from thena.graph.checks import check_list
from thena.graph.context import Own
from thena.graph.plugins import Plugin
from thena.graph.steps import Ask, Workflow
from thena.providers.base import Provider
from thena.recording.display.log import Log, check_log
from thena.recording.masking.secrets import Redact
from thena.values.budget import Budget
from thena.values.messages import Message
from thena.values.questions import Decision

if TYPE_CHECKING:  # An app that neither reports nor saves never imports these.
    from thena.durable.journal import Durability
    from thena.recording.writing.files import Report

ReportOption: TypeAlias = Union[str, PathLike[str], "Report", None]


class ResumeOptions(TypedDict, total=False):
    """The options of `App.resume`, as `App.run` describes them."""

    data: Any
    budget: Budget | None
    log: Log
    report: ReportOption


class RunOptions(ResumeOptions, Generic[Own], total=False):
    """The options of `App.run`, `App.start` and `App.map`."""

    state: Own | None
    memory: list[str] | tuple[str, ...]
    history: Sequence[Message]


class AppOptions(TypedDict, total=False):
    """The options of `App` that a run has not."""

    redact: Redact | None
    plugins: Sequence[Plugin]
    provider: Provider | str | None
    session: ClientSession | None
    checkpoints: Checkpoints | None


class OneShotOptions(RunOptions[Own], AppOptions, total=False):
    """The options of `run` and `run_sync`: those of `App` and of `App.run`."""

    run_id: str | None
    thread: str | None


def check_options(call: str, given: Iterable[str], kind: Any, *others: str) -> None:
    """Raise as Python would, were the keys of `kind` and the `others` parameters of `call`."""
    for name in given:
        if name not in kind.__optional_keys__:
            from difflib import get_close_matches

            near = get_close_matches(name, [*kind.__optional_keys__, *others], n=1, cutoff=0.7)
            advice = f". Did you mean {near[0]!r}?" if near else ""
            raise TypeError(f"{call}() got an unexpected keyword argument {name!r}{advice}")


def checked(options: Mapping[str, Any]) -> dict[str, Any]:
    """A run's options as a `Launch` takes them. Lists are copied, as the caller may edit them."""
    given = dict(options)
    if "memory" in given:
        check_list("memory=", given["memory"], str)
    if "history" in given:
        check_list("history=", given["history"], Message, " Use Message(role, content).")
    check_log(given.get("log", False))
    if not isinstance(given.get("budget"), Budget | None):
        raise DefinitionError("Pass budget=Budget(...).")
    if "report" in given:
        given["report"] = as_report(given["report"])
    return given | {name: tuple(given[name]) for name in given.keys() & {"memory", "history"}}


def check_run_id(run_id: object) -> None:
    if not isinstance(run_id, str) or not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", run_id):
        raise DefinitionError(
            f"A run_id is 1 to 64 letters, digits, '_' or '-', not {run_id!r:.80}."
        )


def check_thread(thread: str, store: Checkpoints | None, seeds: Mapping[str, object]) -> None:
    record_of(thread)
    if store is None:
        raise DefinitionError(
            "thread= needs a store to keep the thread in. "
            "Pass checkpoints=SqliteCheckpoints(path), from thena.checkpoints."
        )
    for name in ("history", "memory", "state"):
        if seeds.get(name) is not None:
            raise DefinitionError(
                f"A thread has its own {name}, so {name}= can't go with thread=. "
                f"Leave it out, and change ctx.{name} in a step."
            )


def check_decisions(decisions: object) -> None:
    if not isinstance(decisions, Mapping) or not all(
        isinstance(decision, Decision) for decision in decisions.values()
    ):
        raise DefinitionError(
            "decisions= maps a call's id to True, False or a reason to deny it, "
            "or to an Approve or an Answer."
        )


def as_report(report: ReportOption) -> "Report | None":
    if report is None:
        return None
    from thena.recording.writing.files import Report

    if not isinstance(report, str | PathLike | Report):
        raise DefinitionError(f"report= is a folder or a Report, not {report!r:.60}.")
    return report if isinstance(report, Report) else Report(report)


def as_durability(workflow: Workflow[Any], store: Checkpoints | None) -> "Durability | None":
    """Also refuses a graph that needs a store and has none."""
    if store is not None:
        from thena.durable.journal import durability_of

        return durability_of(workflow, store)
    for step in walk(workflow):
        tools = step._tools.values() if isinstance(step, Agent) else ()
        waiting = [f"tool {tool.name!r}" for tool in tools if tool.approval or tool.external]
        for what in ["ask"] if isinstance(step, Ask) else waiting:
            raise DefinitionError(
                f"{what} needs approval or an answer, so its run must be able to wait. "
                "Pass checkpoints=SqliteCheckpoints(path), from thena.checkpoints."
            )
    return None
