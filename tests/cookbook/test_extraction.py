import json

import extraction
import pytest

from tests.cookbook.scripts import run_script
from tests.models import Responder
from thena import Reply

INVOICE = {"seller": "Café Ñu", "total": 12.5, "currency": "EUR"}


def test_each_sample_gives_a_line_of_json(capsys):
    run_script(extraction, Responder(lambda request: json.dumps(INVOICE)))
    lines = list(map(json.loads, capsys.readouterr().out.splitlines()))
    assert lines == [{"document": name, "invoice": INVOICE} for name in extraction.SAMPLES]


def test_a_document_that_fails_does_not_stop_the_others(tmp_path, capsys):
    replies = {"vague": "{}", "good": json.dumps(INVOICE), "blank": Reply("")}
    for name in replies:
        (tmp_path / name).write_text(name, "utf-8-sig")
    model = Responder(lambda request: replies[request.messages[1].content])
    with pytest.raises(SystemExit, match="2 of 3 documents failed"):
        run_script(extraction, model, *(tmp_path / name for name in replies))

    shown = capsys.readouterr()
    assert json.loads(shown.out) == {"document": str(tmp_path / "good"), "invoice": INVOICE}
    assert "no valid answer" in shown.err and "blank: unanswered" in shown.err


def test_a_file_that_is_not_text_is_named(tmp_path):
    (file := tmp_path / "scan.pdf").write_bytes(b"%PDF\xff")
    with pytest.raises(SystemExit, match=r"scan\.pdf can't be read as UTF-8"):
        run_script(extraction, None, file)
