"""Runs that began on an earlier release's fleet finish on this one.

`runs_v1.json` holds the Temporal history and the checkpoint of a run that waits for approval, and
of one whose worker was killed in a tool. Commit 67f92ea wrote it, and it must never be made by
later code:

    mkdir old && git archive 67f92ea thena | tar -x -C old
    PYTHONPATH=old:. python -P -m tests.integrations.temporal.version_1

A server can't be handed a history. So the test takes the old client's and worker's place, and
sends the server the very payloads and commands that they did.
"""

import json

import pytest

from tests.checkpoints.shop import shop
from tests.integrations.temporal.version_1 import FILE
from thena.wording import OUTCOME_UNKNOWN

pytestmark = pytest.mark.real


async def restore(fleet, run_id):
    """Bring the store and the server to where the earlier release left this run."""
    from temporalio.client import WorkflowHistory

    stored, store = json.loads(FILE.read_text())[run_id], fleet.checkpoints
    first, *others = (entry.encode() for entry in stored["entries"])
    await store.create(run_id, "old", first)
    for entry in others:
        await store.append(run_id, "old", entry)
    if stored["status"] != "running":  # A killed worker leaves its lease to run out.
        await store.release(run_id, "old", stored["status"])

    events = [
        json.loads(event.replace('"shop"', f'"{fleet.task_queue}"')) for event in stored["events"]
    ]
    history = WorkflowHistory.from_json(f"thena:{run_id}", {"events": events})
    await enact(fleet, history)
    live = await fleet.client.get_workflow_handle(history.workflow_id).fetch_history()
    assert [one.event_type for one in live.events] == [one.event_type for one in history.events]


async def enact(fleet, history):
    """Do what made each event. An activity that has no result is taken, and never heard of."""
    import temporalio.api.workflowservice.v1 as api
    from temporalio.api.taskqueue.v1 import TaskQueue

    service, old = fleet.client.workflow_service, {"namespace": "default", "identity": "old"}
    queue = TaskQueue(name=fleet.task_queue)
    for event in history.events:
        kind = event.WhichOneof("attributes")
        said = getattr(event, kind)
        match kind.removesuffix("_event_attributes"):
            case "workflow_execution_started":
                start = alike(api.StartWorkflowExecutionRequest, said, namespace="default")
                await service.start_workflow_execution(start)
            case "workflow_task_completed":
                poll = api.PollWorkflowTaskQueueRequest(task_queue=queue, **old)
                await service.respond_workflow_task_completed(
                    api.RespondWorkflowTaskCompletedRequest(
                        task_token=(await service.poll_workflow_task_queue(poll)).task_token,
                        commands=commands_of(event.event_id, history),
                        sdk_metadata=said.sdk_metadata,
                        **old,
                    )
                )
            case "activity_task_scheduled":
                poll = api.PollActivityTaskQueueRequest(task_queue=queue, **old)
                token = (await service.poll_activity_task_queue(poll)).task_token
            case "activity_task_completed":
                await service.respond_activity_task_completed(
                    api.RespondActivityTaskCompletedRequest(
                        task_token=token, result=said.result, **old
                    )
                )


def commands_of(task_id, history):
    """What the workflow asked for in that task, as the events that came of it tell."""
    import temporalio.api.command.v1 as api

    for event in history.events:
        scheduled = event.activity_task_scheduled_event_attributes
        noted = event.workflow_properties_modified_event_attributes
        if scheduled.workflow_task_completed_event_id == task_id:
            yield api.Command(
                command_type="COMMAND_TYPE_SCHEDULE_ACTIVITY_TASK",
                schedule_activity_task_command_attributes=alike(
                    api.ScheduleActivityTaskCommandAttributes, scheduled
                ),
            )
        elif noted.workflow_task_completed_event_id == task_id:
            yield api.Command(
                command_type="COMMAND_TYPE_MODIFY_WORKFLOW_PROPERTIES",
                modify_workflow_properties_command_attributes={
                    "upserted_memo": noted.upserted_memo
                },
            )


def alike(kind, source, **more):
    """A message of that kind, with those of the source's fields that it has too."""
    names = kind.DESCRIPTOR.fields_by_name
    return kind(
        **{field.name: value for field, value in source.ListFields() if field.name in names}, **more
    )


async def test_a_run_that_waited_for_approval_is_approved_and_finishes(fleet, world):
    await restore(fleet, "paused")
    [call] = (await fleet.wait("paused")).pending  # With no worker up.

    async with shop(fleet.checkpoints) as app, fleet.worker({"shop": app}, data=lambda _: world):
        await fleet.decide("paused", {call.id: True})
        run = await fleet.wait("paused", past_pauses=True)

    assert (call.name, run.status, run.text) == (
        "refund",
        "done",
        "reserve ok | refund ok | ship ok",
    )
    assert (run.usage.chat_calls, run.usage.tool_calls) == (4, 3)
    assert world.effects() == ["paused refund", "paused ship"]


async def test_a_run_whose_worker_was_killed_finishes_and_repeats_no_tool(fleet, world):
    await restore(fleet, "killed")

    async with shop(fleet.checkpoints) as app, fleet.worker({"shop": app}, data=lambda _: world):
        run = await fleet.wait("killed")

    assert (run.status, run.text) == ("done", f"reserve ok | {OUTCOME_UNKNOWN} | ship ok")
    assert (run.usage.chat_calls, run.usage.tool_calls) == (4, 3)
    assert world.effects() == ["killed ship"]
