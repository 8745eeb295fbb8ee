"""A stored run as the page shows it: its prompt, what followed that, and how it ended."""

import json
from collections.abc import Container, Iterator
from contextlib import suppress
from typing import Any

import msgspec

from thena import wording
from thena.durable.format import Changes, Progress, decode_entry
from thena.durable.reading import read_progress
from thena.durable.salvage import heritage, saved_scope, work_so_far
from thena.graph.conversation import Scope
from thena.integrations.front_ends.scenes import ticket_of
from thena.usage import Usage
from thena.values.messages import Message

# By how its result starts, what became of a call that did not fail by itself.
_OUTCOMES = {
    wording.DENIED.format(reason="").strip(): "denied",
    wording.NOT_RUN: "not run",
    wording.OUTCOME_UNKNOWN: "interrupted",
}


async def turn_of(
    run_id: str,
    entries: list[bytes],
    base: Progress,
    *,
    is_claimed: bool,
    silent: Container[str | None],
) -> dict[str, Any]:
    """`base` is the thread as the run began. `silent` names the agents whose text is left out."""
    progress = await read_progress(run_id, entries, base)
    ending, messages = progress.ending, _own_messages(progress)
    # The thread's next run marks one that crashed as failed, with no error.
    has_crashed = ending.status == "failed" and not ending.error
    status = "crashed" if has_crashed else status_of(ending.status, is_claimed=is_claimed)
    shown = [_shown(message, is_silent=message.agent in silent) for message in messages]
    said = [message["content"] for message in shown if message["role"] == "assistant"]
    for position, question in reversed([*_answered_questions(run_id, entries, base, progress)]):
        shown.insert(position, question)
        said.insert(0, question["answer"])
    pending = progress.pending.values() if status == "paused" else ()
    return {
        "run_id": run_id,
        "status": status,
        "error": ending.error,
        "messages": shown,
        "output": ending.output if ending.is_final and _is_news(ending.output, said) else None,
        "pending": [call | {"ticket": ticket_of(run_id, call["id"])} for call in pending],
        "usage": msgspec.convert(progress.values[progress.root], Usage),
    }


def changes_in(run_id: str, entries: list[bytes]) -> Iterator[Changes]:
    for number, entry in enumerate(entries):
        yield decode_entry(run_id, number, entry)[1]


def status_of(saved: str, *, is_claimed: bool) -> str:
    """A run that is still held keeps its thread busy, whatever it last saved."""
    if is_claimed:
        return "running"
    return "crashed" if saved == "running" else saved


def title_of(progress: Progress) -> str:
    task = msgspec.convert(progress.values[progress.root]["task"], Message)
    return task.content or ", ".join(each["name"] for each in _media(task))


def _own_messages(progress: Progress) -> list[Message]:
    """The run's prompt, which its history may have lost, and what follows that."""
    task = progress.values[progress.root]["task"]
    saved = saved_scope(progress, progress.root, Scope()).history
    later = work_so_far(progress).history
    start = len(saved) - saved[::-1].index(task) if task in saved else len(later)
    return msgspec.convert([task, *later[start:]], list[Message])


def _answered_questions(
    run_id: str, entries: list[bytes], base: Progress, progress: Progress
) -> Iterator[tuple[int, dict[str, Any]]]:
    """A history has no `ask`. Each comes with how many of the run's messages preceded it."""
    if not any(path.endswith("/question") for path in progress.results):
        return
    earlier, placed = heritage(base, progress.root), set()
    for changes in changes_in(run_id, entries):
        earlier.add(changes)
        for path, call in earlier.pending.items():
            if call.get("kind") == "ask" and path not in placed and progress.results.get(path):
                placed.add(path)
                question, answer = call["arguments"]["question"], progress.results[path]["answer"]
                shown = {"role": "question", "content": question, "answer": answer["value"]}
                yield len(_own_messages(earlier)), shown


def _is_news(output: object, said: list[Any]) -> bool:
    """Whether the output is anything but a reply or an answer that the page shows already."""
    with suppress(ValueError, TypeError, IndexError, RecursionError):
        if json.loads(said[-1]) == output:
            return False
    return output not in ("", *said)


def _shown(message: Message, *, is_silent: bool) -> dict[str, Any]:
    fields = "role", "content", "agent", "reasoning", "tool_calls", "tool_call_id"
    shown = {field: getattr(message, field) for field in fields} | {"media": _media(message)}
    if message.role == "assistant" and is_silent:
        shown |= {"content": "", "reasoning": ""}
    if message.is_error:
        fitting = (name for start, name in _OUTCOMES.items() if message.content.startswith(start))
        shown["outcome"] = next(fitting, "failed")
    return shown


def _media(message: Message) -> list[dict[str, Any]]:
    pictures = [
        {"name": image.url or "Picture", "media_type": image.media_type, "data": image.data}
        for image in message.images
    ]
    return [*pictures, *({"name": file.name} for file in message.files)]
