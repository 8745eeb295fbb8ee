"""The recipes that are one graph of several agents."""

from pathlib import Path

import notice
import plan_read_review
import pytest
import routing
import sub_agent

from tests.cookbook.scripts import by_agent, last_message, run_script
from thena.testing import call

ASK, READ = [call("ask_librarian", prompt="Holiday?")], [call("read_handbook", chapter="holiday")]


def test_the_assistant_gets_the_answer_and_not_the_pages(capsys):
    model = by_agent(assistant=[ASK, last_message], librarian=[READ, "27 days."])
    run_script(sub_agent, model)

    *_, librarian, assistant = [repr(request.messages) for request in model.requests]
    assert capsys.readouterr().out == "27 days.\n"
    assert "carried over" in librarian and "carried over" not in assistant


def test_one_budget_covers_both_agents():
    model = by_agent(assistant=[ASK], librarian=[READ])
    with pytest.raises(SystemExit, match="over_budget"):
        run_script(sub_agent, model)
    assert len(model.requests) == 8


@pytest.mark.parametrize(
    ("route", "answer"),
    [
        ('{"topic": "billing"}', "A refund."),
        ('{"topic": "technical"}', "A restart."),
        ('{"topic": "other"}', "the front desk"),
    ],
)
def test_the_topic_chooses_who_answers(capsys, route, answer):
    model = by_agent(router=[route], billing=["A refund."], technical=["A restart."])
    run_script(routing, model, "Help!")
    assert answer in capsys.readouterr().out
    assert model.requests[-1].messages[-1].content == "Help!"


def test_a_router_that_says_nothing_sends_nobody():
    with pytest.raises(SystemExit, match="unanswered"):
        run_script(routing, by_agent(router=[""]), "Help!")


@pytest.fixture
def project(tmp_path):
    (tmp_path / "secret.txt").write_text("hidden")
    (folder := tmp_path / "project").mkdir()
    (folder / "notes.txt").write_text("APPROVED for 14 March.", "utf-8-sig")
    (folder / "long.txt").write_text("x" * 20_001)
    return folder


def reads(path):
    return [[call("read_file", path=path)], last_message]


def test_the_reader_is_sent_back_until_the_reviewer_approves(project, capsys):
    reader = ["In May.", *reads("notes.txt")]
    model = by_agent(planner=["Read the notes."], reader=reader, reviewer=["Read it.", "APPROVED"])
    run_script(plan_read_review, model, "When?", "--folder", project)
    assert capsys.readouterr().out == "APPROVED for 14 March.\n"
    assert "Read the notes." in model.requests[-1].messages[0].content


def test_only_the_reviewer_can_approve(project):
    model = by_agent(planner=["Read."], reader=reads("notes.txt"), reviewer=["No."])
    with pytest.raises(SystemExit, match=r"Not approved \(exhausted\): No."):
        run_script(plan_read_review, model, "When?", "--folder", project)


@pytest.mark.parametrize(
    ("path", "told"),
    [(".", "long.txt\nnotes.txt"), ("long.txt", "is left out"), ("../secret.txt", "is outside")],
)
def test_the_tool_lists_cuts_and_stays_in_the_folder(project, capsys, path, told):
    model = by_agent(planner=["Read."], reader=reads(path), reviewer=["APPROVED"])
    run_script(plan_read_review, model, "When?", "--folder", project)
    assert told in capsys.readouterr().out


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


def test_the_notice_recipe_has_at_most_45_lines():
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
