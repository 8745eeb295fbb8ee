from pathlib import Path

import pytest


@pytest.mark.real
async def test_a_run_that_an_earlier_release_began_still_replays():
    """The history pauses, is approved, pauses again and is cancelled. Never edit it."""
    from temporalio.client import WorkflowHistory
    from temporalio.worker import Replayer

    from thena.integrations.temporal.workflow import RunWorkflow

    text = Path(__file__).with_name("history_v1.json").read_text()
    history = WorkflowHistory.from_json("thena:old", text)

    replay = await Replayer(workflows=[RunWorkflow]).replay_workflow(history)

    assert replay.replay_failure is None
