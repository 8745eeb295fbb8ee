import runpy

import pytest

from thena import DefinitionError, load_prompt

TEXT = "# Résumé\n\n用中文回答 {braces} $dollars\n"


def test_a_relative_path_starts_at_the_calling_file(tmp_path):
    (tmp_path / "prompt.md").write_text(TEXT, encoding="utf-8")
    (tmp_path / "agent.py").write_text("import thena\nprompt = thena.load_prompt('prompt.md')")

    assert runpy.run_path(str(tmp_path / "agent.py"))["prompt"] == TEXT


def test_in_a_notebook_it_starts_at_the_working_directory(tmp_path, monkeypatch):
    (tmp_path / "prompt.md").write_text(TEXT, encoding="utf-8")
    monkeypatch.chdir(tmp_path)

    assert eval("load_prompt('prompt.md')", {"load_prompt": load_prompt}) == TEXT


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    (tmp_path / "prompt.md").write_text(TEXT, encoding="utf-8-sig", newline="\r\n")

    assert load_prompt(tmp_path / "prompt.md") == TEXT


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\xef\xbb\xbf \r\n", "is empty"),
        ("Résumé".encode("cp1252"), "is not UTF-8"),
        ("Hello".encode("utf-16"), "is not UTF-8"),
    ],
)
def test_an_unusable_file_is_named_with_the_cause(tmp_path, content, cause):
    (tmp_path / "prompt.md").write_bytes(content)

    with pytest.raises(DefinitionError, match=f"prompt.md {cause}"):
        load_prompt(tmp_path / "prompt.md")


def test_a_missing_file_says_where_it_was_looked_for():
    with pytest.raises(DefinitionError, match=r"there is no file .*graph.missing\.md"):
        load_prompt("missing.md")


def test_a_folder_is_not_a_prompt(tmp_path):
    with pytest.raises(DefinitionError, match="can't be read"):
        load_prompt(tmp_path)
