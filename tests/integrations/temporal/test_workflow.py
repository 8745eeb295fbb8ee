from pathlib import Path

import pytest


@pytest.mark.real
@pytest.mark.parametrize("name", ["history_v1.json", "history_v2.json"])
async def test_a_run_that_an_earlier_release_began_still_replays(name):
    """Never edit these histories.

    The first pauses, is approved, pauses again and is cancelled. The second is on a thread. Of its
    answers, one is refused at once, one is refused after a deploy, and one counts.
    """
    from temporalio.client import WorkflowHistory
    from temporalio.worker import Replayer

    from thena.integrations.temporal.workflow import RunWorkflow

    text = Path(__file__).with_name(name).read_text()
    history = WorkflowHistory.from_json("thena:old", text)

    replay = await Replayer(workflows=[RunWorkflow]).replay_workflow(history)

    assert replay.replay_failure is None
