import plan_read_review
import pytest

from tests.cookbook.scripts import by_agent, last_message, run_script
from thena.testing import call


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
