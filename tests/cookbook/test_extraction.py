import asyncio
import json
import os
import re
import sys
from collections import Counter
from pathlib import Path
from subprocess import PIPE

import extraction
import pytest

from tests.cookbook.scripts import run_script
from tests.models import Responder, forever
from tests.stand_in import StandIn
from thena import ProviderError, Reply

INVOICE = {"seller": "Café Ñu", "total": 12.5, "currency": "EUR"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The current folder, which holds the store too."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


def reader(**replies):
    return Responder(lambda request: replies.get(request.messages[1].content, json.dumps(INVOICE)))


def read_by(model):
    return sorted({request.messages[1].content for request in model.requests})


def invoices(printed):
    lines = list(map(json.loads, printed.splitlines()))
    assert len({line["document"] for line in lines}) == len(lines)
    return {line["document"]: line["invoice"] for line in lines}


def test_each_sample_gives_a_line_of_json(capsys):
    run_script(extraction, reader())
    names = ["coffee.txt", "paper.txt", "repair.txt"]
    assert invoices(capsys.readouterr().out) == dict.fromkeys(names, INVOICE)


def test_texts_and_pdfs_are_read_at_any_depth(folder, capsys):
    (folder / "2026").mkdir()
    (folder / "2026" / "a #1.PDF").write_bytes(b"%PDF-1.7 \xff")
    (folder / "b.txt").write_bytes("Café\r\n".encode("cp1252"))
    (folder / ".DS_Store").write_bytes(b"\0")
    run_script(extraction, model := reader(), folder, "--encoding", "cp1252")
    assert invoices(capsys.readouterr().out).keys() == {"2026/a #1.PDF", "b.txt"}
    [pdf] = [file for request in model.requests for file in request.messages[1].files]
    assert (pdf.data, read_by(model)) == (b"%PDF-1.7 \xff", ["", "Café\n"])


def test_a_second_pass_reads_only_what_failed_or_changed(folder, capsys):
    for name in ("good", "edited", "vague", "cut"):
        (folder / f"{name}.txt").write_text(name)
    (folder / "empty.txt").write_text("\n")
    (folder / "scan.pdf").write_text("No PDF.")
    with pytest.raises(SystemExit, match="4 of 6 documents failed"):
        run_script(extraction, reader(vague="{}", cut=Reply("{", finish="length")), folder)
    shown = capsys.readouterr()
    assert invoices(shown.out).keys() == {"good.txt", "edited.txt"}
    for failure in ("vague.txt: .*no valid", "cut.txt: .*truncated", "empty.txt: ", "scan.pdf: "):
        assert re.search(failure, shown.err)

    (folder / "edited.txt").write_text("Edited.")
    with pytest.raises(SystemExit, match="2 of 6 documents failed"):
        run_script(extraction, model := reader(), folder)
    assert read_by(model) == ["Edited.", "cut", "vague"]
    assert len(invoices(capsys.readouterr().out)) == 4


def test_a_bad_key_or_an_empty_folder_ends_it_with_the_cause(folder):
    def refuse(request):
        raise ProviderError("Check api_key.", status=401)

    with pytest.raises(SystemExit, match="Check api_key"):
        run_script(extraction, Responder(refuse))
    with pytest.raises(SystemExit, match="has no documents"):
        run_script(extraction, reader(), folder)


WITH_SHORT_LEASES = """
import extraction, functools
extraction.SqliteCheckpoints = functools.partial(extraction.SqliteCheckpoints, lease_seconds=1)
extraction.main()
"""


async def test_after_a_kill_it_gives_every_invoice_and_repeats_no_finished_call(folder):
    for number in range(12):
        (folder / f"{number}.txt").write_text(f"Invoice no{number}.")
    answered, all_stuck = Counter(), asyncio.Event()

    async def reply(seen):
        if len(server.requests) in (7, 8):  # Each of the two at once has saved its earlier work.
            if len(server.requests) == 8:
                all_stuck.set()
            await forever()
        answered[number := int(re.search(r"no(\d+)", str(seen.body))[1])] += 1
        return json.dumps(INVOICE | {"total": number})

    async def start():
        cookbook = Path(extraction.__file__).parent
        env = os.environ | {"PYTHONPATH": f"{cookbook}{os.pathsep}{cookbook.parent}"}
        flags = f". --concurrency 2 --server openai --model m --url {server.url}".split()
        command = sys.executable, "-c", WITH_SHORT_LEASES, *flags
        return await asyncio.create_subprocess_exec(*command, stdout=PIPE, env=env)

    async with StandIn(default=reply) as server:
        killed = await start()
        await all_stuck.wait()
        killed.kill()
        assert len((await killed.communicate())[0].splitlines()) <= answered.total() == 6
        again = await start()
        printed, _ = await again.communicate()

    assert (killed.returncode, again.returncode) == (-9, 0)
    assert invoices(printed) == {f"{n}.txt": INVOICE | {"total": n} for n in range(12)}
    assert answered == Counter(range(12))
