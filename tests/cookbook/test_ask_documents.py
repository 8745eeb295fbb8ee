import ask_documents
import pytest

from tests.cookbook.scripts import run_script
from tests.memory.embedders import WordCounts
from thena.testing import Scripted


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "rules").mkdir()
    pets = "Pets are welcome.\r\n\r\nDogs stay on the ground floor.\r\n"
    (tmp_path / "rules" / "pets.MD").write_bytes(pets.encode("utf-8-sig"))
    (tmp_path / "food.txt").write_text("Breakfast is served from seven until ten. " * 40)
    (tmp_path / "empty.md").touch()
    (tmp_path / "logo.png").write_bytes(b"\x89PNG")
    return tmp_path


async def test_the_nearest_passages_reach_the_model_with_their_files(folder, capsys):
    model = Scripted("On the ground floor.")
    await ask_documents.ask(folder, "Where do dogs stay?", model, WordCounts())
    system, passages, question = model.requests[0].messages
    assert "ground floor" not in system.content
    assert (passages.role, question.content) == ("user", "Where do dogs stay?")
    nearest = passages.content.split("\n\n")[1]
    assert nearest.strip() == "[rules/pets.MD] Dogs stay on the ground floor."
    assert capsys.readouterr().out.startswith("On the ground floor.\nRead: rules/pets.MD")


async def test_a_blank_reply_is_no_answer(folder):
    with pytest.raises(SystemExit, match="unanswered"):
        await ask_documents.ask(folder, "Why?", Scripted(""), WordCounts())


async def test_a_folder_without_readable_documents_is_named(tmp_path):
    with pytest.raises(SystemExit, match=r"no \.md or \.txt file"):
        await ask_documents.ask(tmp_path, "Why?", Scripted(), WordCounts())
    (tmp_path / "old.txt").write_text("café", encoding="utf-16")
    with pytest.raises(SystemExit, match=r"old\.txt can't be read as UTF-8"):
        await ask_documents.ask(tmp_path, "Why?", Scripted(), WordCounts())


@pytest.mark.real
def test_the_script_runs_on_real_models(folder, ollama, capsys):
    flags = ["--server=ollama", f"--url={ollama}", "--model=smol360", "--embedding-model=minilm"]
    run_script(ask_documents, None, folder, "Can my puppy come?", *flags)
    answer, _, sources = capsys.readouterr().out.rpartition("Read: ")
    assert answer.strip()
    assert sources.startswith("rules/pets.MD")
