from pathlib import Path

import notice
import pytest

from tests.cookbook.scripts import by_agent, last_message
from thena.testing import call


@pytest.fixture
def publish_with(monkeypatch, capsys, tmp_path):
    async def publish_with(style, decision="y"):
        typed = ["We close on Friday.", decision]
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr("builtins.input", lambda question: typed.pop(0))
        model = by_agent(
            planner=["Shut Friday. ", "We are closed on Friday. "],
            facts=["APPROVED"],
            style=style,
            publisher=[[call("publish", notice="We are closed on Friday.")], last_message],
        )
        await notice.main(model)
        return capsys.readouterr().out, len(model.requests)

    return publish_with


def test_the_whole_file_has_at_most_45_lines():
    assert len(Path(notice.__file__).read_text().splitlines()) <= 45


async def test_drafts_stream_until_both_reviewers_approve_and_then_one_is_published(publish_with):
    shown, calls = await publish_with(["Be polite.", "APPROVED"])
    assert shown.startswith("Shut Friday. We are closed on Friday. ")
    assert shown.count("PUBLISHED: We are closed on Friday.") == 1
    assert "\ndone: " in shown and calls == 8


async def test_nothing_is_published_if_the_user_says_no(publish_with):
    shown, _ = await publish_with(["APPROVED"], decision="n")
    assert "\ndone: " in shown and "PUBLISHED" not in shown


async def test_the_budget_ends_a_review_that_never_approves(publish_with):
    shown, calls = await publish_with(["No."])
    assert "\nover_budget: " in shown and "PUBLISHED" not in shown and calls == 12
