import pytest

from tests.evals.graded import RIGHT, answering
from thena import DefinitionError
from thena.evals import Case, evaluate, load_cases

CASES = [Case("2, plus 3?", "05", name="sum"), Case('Say "é";\nnow', "=é", name="echo")]
ROWS = 'name|prompt|expected\nsum|"2, plus 3?"|05\necho|"Say ""é"";\nnow"|=é\n'
CSV = ROWS.replace("|", ",")
LINES = (
    '{"name": "sum", "prompt": "2, plus 3?", "expected": "05"}\n'
    '{"name": "echo", "prompt": "Say \\"é\\";\\nnow", "expected": "=é"}\n'
)


@pytest.fixture
def load(tmp_path):
    def load(content, name="cases.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_cases(tmp_path / name)

    return load


@pytest.mark.parametrize(
    "content",
    [
        CSV,
        CSV.rstrip(),
        "\ufeff" + CSV,
        CSV.replace("\n", "\r\n"),
        CSV.replace("\n", "\r"),
        ROWS.replace("|", ";"),
        ROWS.replace("|", "\t"),
        ROWS.replace("|", ", "),
        "sep=;\n" + ROWS.replace("|", ";"),
        "\n,,\n" + CSV.replace("05\n", "05\n\n , ,\n") + ",,\n\n",
        "My cases, for each prompt\nExported,today,by me\n\n" + CSV,
        "Question,,\n" + CSV,
        '"An open title\n' + CSV,
        CSV.replace("name,prompt,expected", " NAME , Prompt,Expected,,"),
        CSV.replace("name,prompt,expected", "ID,Question,Expected answer"),
        CSV.replace("05\n", "05,,\nname,prompt,expected\n"),
        CSV.replace("05\n", "05\n\ufeffName,Prompt,Expected,\n"),
    ],
)
def test_a_table_loads_the_same_however_it_was_saved(load, content):
    assert load(content) == CASES


@pytest.mark.parametrize(
    "content",
    [
        LINES.rstrip(),
        LINES.replace("{", "\ufeff{"),
        LINES.replace('"sum"', '" sum\xa0"'),
        "\ufeff" + LINES.replace("\n", "\r\n \r\n"),
        LINES.replace('"prompt"', '"Prompt"').replace('"name"', '"NAME"'),
    ],
)
def test_json_lines_load_the_same_however_they_were_saved(load, content):
    assert load(content, "CASES.JSONL") == CASES


def test_other_columns_are_metadata_and_an_empty_cell_expects_nothing(load):
    [case] = load("prompt,expected,id,name,topic\nHi,,7,,tea\n")
    assert case == Case("Hi", None, name="Hi", metadata={"id": "7", "topic": "tea"})
    [case] = load('{"input": "A\u2028B", "expected": [0], "id": 0}', "a.jsonl")
    assert case == Case("A\u2028B", [0], name="0")


def test_a_case_whose_labels_are_names_of_columns_is_no_header(load):
    cases = load("input,intent,slot\nHello,greeting,\nWho are you?,question,name\nBye,end,\n")
    assert [case.prompt for case in cases] == ["Hello", "Who are you?", "Bye"]


def test_one_column_is_enough(load):
    assert load("My cases\nPrompt\nA; B\nC\n") == [Case("A; B"), Case("C")]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "", "line 1: no header names a 'prompt'"),
        ("a.csv", "text,label\nWhy?,question\nHi,greeting\n", "line 1: no header"),
        ("a.csv", "prompt,expected\n,\n", "has no cases"),
        ("a.csv", CSV + "sum,Again?,1\n", "line 5: the case 'sum' is also on line 2"),
        ("a.csv", CSV + "a,One, two,3\n", "line 5: it has 4 cells"),
        ("a.csv", CSV + "Total: 2\n", "line 5: it has 1 cell"),
        ("a.csv", CSV + "a,,3\n", "line 5: it has no text as its 'prompt'"),
        ("a.csv", CSV + 'a,"Open,3\nb,Next,4\n', "line 5: it is not CSV"),
        ("a.csv", "prompt,Prompt\na,b\n", "two of its columns have the same name"),
        ("a.csv", CSV.encode("cp1252"), "line 3: it is not UTF-8"),
        ("a.csv", CSV.encode("utf-16"), "line 1: it is not UTF-8"),
        pytest.param("a.csv", "prompt\n" + "a" * 200_000, "line 2: .* JSON lines", id="long"),
        ("a.jsonl", LINES + "\n{'prompt': 1}", "line 4: it is not JSON"),
        ("a.jsonl", LINES + '["a"]', "line 3: it is not an object"),
        ("a.jsonl", LINES + '{"prompt": 5}', "line 3: it has no text"),
    ],
)
def test_an_error_names_the_line_and_the_cause(load, name, content, cause):
    with pytest.raises(DefinitionError, match=cause):
        load(content, name)


async def test_evaluate_takes_the_file(tmp_path):
    with pytest.raises(DefinitionError, match=r"a\.csv' can't be read: No such file"):
        await evaluate(answering(str), tmp_path / "a.csv", RIGHT)
    (tmp_path / "a.csv").write_bytes(CSV.encode())
    evaluation = await evaluate(answering(lambda prompt: "05"), tmp_path / "a.csv", RIGHT)
    assert evaluation.scores["right"].cases == {"sum": 1, "echo": 0}
