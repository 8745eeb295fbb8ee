import json
from pathlib import Path

import pytest

from tests.evals.graded import graded
from thena import ReportError
from thena.evals import compare, load_evaluation

FIXTURE = Path(__file__).with_name("evaluation_version_1.jsonl")
STORED = FIXTURE.read_bytes()


@pytest.fixture
def load(tmp_path):
    def load(content):
        (tmp_path / "evaluation.jsonl").write_bytes(content)
        return load_evaluation(tmp_path)

    return load


@pytest.mark.parametrize("content", [STORED, b"\xef\xbb\xbf" + STORED.replace(b"\n", b"\r\n")])
def test_version_1_keeps_opening(load, content):
    evaluation = load(content)
    assert (evaluation.name, evaluation.repeats, evaluation.finished) == ("clerk", 2, True)
    assert evaluation.scores["right"].cases == {"sum": 1, "product": 0.5, "thé": 0}
    assert evaluation.cases[0].trials[0].reasons == {"polite": "It is plain."}
    assert [(failure.case, failure.scorer) for failure in evaluation.failures] == [
        ("product", None),
        ("thé", "right"),
        ("thé", "right"),
    ]
    assert evaluation.usage.cost_usd == pytest.approx(0.005)
    assert "60 tokens for $0.0050" in str(evaluation)


async def test_what_is_written_has_the_fixtures_fields_and_loads_the_same(tmp_path):
    def fields(file):
        heading, case, *_ = map(json.loads, file.read_bytes().splitlines())
        return heading["version"], list(heading), list(case), list(case["trials"][0])

    evaluation = await graded([1, 0.25, "nan"], repeats=2, report=tmp_path)
    assert fields(tmp_path / "evaluation.jsonl") == fields(FIXTURE)
    assert load_evaluation(tmp_path) == evaluation


async def test_a_folders_earlier_evaluation_and_other_files_are_kept(tmp_path):
    (tmp_path / "index.html").write_text("Mine.")
    await graded([1], report=tmp_path)
    await graded([0], report=tmp_path)
    assert compare(tmp_path / "previous.jsonl", tmp_path)["right"].difference == -1
    assert (tmp_path / "index.html").read_text() == "Mine."
    with pytest.raises(ReportError, match="can't be written"):
        await graded([1], report=tmp_path / "index.html")


def test_a_file_that_a_kill_cut_anywhere_gives_its_whole_cases(load):
    inside_a_character = STORED.rindex("é".encode()) + 1
    for end in (inside_a_character, *range(STORED.index(b"\n") + 1, len(STORED) - 2, 97)):
        evaluation = load(STORED[:end])
        assert len(evaluation.cases) == STORED[: end + 1].count(b"\n") - 1
        assert str(evaluation).count("Unfinished") == 1


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "line 1"),
        (b'{"prompt": "A case?"}\n', "line 1: it has no version"),
        (STORED.replace(b'"version":1', b'"version":2'), "version 2.*Upgrade thena"),
        (STORED.replace(b'"position":1', b'"position":'), "line 3"),
        (STORED.replace(b'"product"', b'"sum"'), "line 3: the case 'sum' is there twice"),
        (STORED.replace(b'"right":', b'"other":', 1), "line 2: its scores"),
        (STORED.replace(b'"run_id":"', b'"run_id":"../', 1), "line 2"),
        (STORED.decode().encode("utf-16"), "line 1"),
    ],
    ids=range(8),
)
def test_a_damaged_or_newer_file_is_refused(load, content, cause):
    with pytest.raises(ReportError, match=cause):
        load(content)
