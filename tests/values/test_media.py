import os
import tracemalloc

import msgspec
import pytest

from thena import Agent, DefinitionError, File, Image, Message, ToolResult, run
from thena.testing import Scripted

PDF = b"%PDF-1.7\n\xe2\xe3\r\n%%EOF"
PNG = b"\x89PNG\r\n\x1a\npixels"


def saved(folder, name, data):
    (folder / name).write_bytes(data)
    return folder / name


@pytest.mark.parametrize(
    ("name", "data", "media_type"),
    [
        ("a.pdf", PDF, "application/pdf"),
        ("A.PDF", b"\r\n" + PDF, "application/pdf"),
        ("scan", PDF, "application/pdf"),
        ("a.md", b"On %PDF-1.7", "text/markdown"),
        ("a.csv", b"a,b\n", "text/csv"),
        ("a.json", b"{}", "application/json"),
    ],
)
def test_a_file_has_its_bytes_its_type_and_its_bare_name(name, data, media_type, tmp_path):
    file = File.from_path(saved(tmp_path, name, data))

    assert (file.data, file.media_type, file.name, file.url) == (data, media_type, name, None)
    assert file == File.from_bytes(data, name=str(tmp_path / name))


def test_a_name_never_holds_a_folder(tmp_path):
    assert File.from_bytes(PDF).name == "document.pdf"
    assert File.from_bytes(PDF, name="C:\\Users\\ada\\q3.pdf").name == "q3.pdf"
    assert File.from_path(saved(tmp_path, "a.md", b"Hi"), name="Notes").name == "Notes"
    assert File.from_url("https://example.com/my%20files/q3%20plan.pdf?a=b/c").name == "q3 plan.pdf"


def test_a_url_is_a_pdf_unless_it_says_otherwise():
    assert File.from_url("https://example.com/pdf/2401.001").media_type == "application/pdf"
    assert File.from_url("https://example.com/a.csv").media_type == "text/csv"
    assert File.from_url("https://example.com/a.csv").text is None


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (b"\xef\xbb\xbfCaf\xc3\xa9\r\nTea\r\n", {}),
        (b"Caf\xc3\xa9\rTea\r", {}),
        (b"Caf\xe9\nTea\n", {"encoding": "cp1252"}),
        ("Café\r\nTea\r\n".encode("utf-16"), {"encoding": "utf-16"}),
        (b"Caf\xc3\xa9\nTea\n", {"media_type": "Text/Plain; charset=utf-8"}),
        (b"Caf\xc3\xa9\nTea\n", {"media_type": "application/octet-stream"}),
    ],
)
def test_a_text_document_is_the_same_however_it_was_saved(data, options, tmp_path):
    file = File.from_path(saved(tmp_path, "menu.txt", data), **options)

    assert file.text == "Café\nTea\n"
    assert file == File.from_bytes("Café\nTea\n".encode(), name="menu.txt")


@pytest.mark.parametrize(
    ("kind", "name", "data", "words"),
    [
        (File, "a.pdf", None, "No such file"),
        (Image, "a.png", None, "No such file"),
        (File, "a.pdf", b"", "is empty"),
        (Image, "a.png", b"", "is empty"),
        (File, "a.txt", b"\xef\xbb\xbf", "is empty"),
        (File, "a.xyz", b"Hello", "unknown type"),
        (Image, "a.png", PDF, "use File"),
        (File, "a.png", PNG, "Use Image"),
        (File, "a.pdf", b"<html>Not found", "not that of a .pdf"),
        (File, "a.docx", b"Hello", "not that of a .docx"),
        (File, "a.txt", b"Caf\xe9", "encoding="),
        (File, "a.txt", "Tea".encode("utf-16-le"), "encoding="),
    ],
)
def test_a_bad_file_is_refused_by_its_path(kind, name, data, words, tmp_path):
    path = tmp_path / name if data is None else saved(tmp_path, name, data)

    with pytest.raises(DefinitionError, match=f"{name}' can't be used.*{words}"):
        kind.from_path(path)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: File.from_bytes("Hello", name="a.txt"), "takes bytes"),
        (lambda: File.from_bytes(PDF, media_type="pdf"), "not a type"),
        (lambda: File.from_bytes(PDF, max_bytes=len(PDF) - 1), "too large"),
        (lambda: File.from_url("a.pdf"), "not http"),
        (lambda: File.from_url("https://"), "not http"),
        (lambda: File.from_path(None), "can't be used"),
        (lambda: Message("user", "", images=[File.from_bytes(PDF)]), "list of Images"),
        (lambda: ToolResult("", files=File.from_bytes(PDF)), "list of Files"),
    ],
)
def test_a_slip_is_refused_with_its_fix(make, words):
    with pytest.raises(DefinitionError, match=words):
        make()


@pytest.mark.parametrize(("kind", "start"), [(File, PDF), (Image, PNG)])
def test_a_file_over_the_limit_is_not_read(kind, start, tmp_path):
    path = saved(tmp_path, "large", start)
    assert kind.from_path(path, max_bytes=len(start)).data == start
    os.truncate(path, 50_000_001)

    tracemalloc.start()
    try:
        with pytest.raises(DefinitionError, match="limit is 50,000,000 bytes"):
            kind.from_path(path)
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()


def test_a_pipe_is_read_to_its_end_or_to_the_limit():
    def through_a_pipe(limit):
        reading, writing = os.pipe()
        with open(reading, "rb"):
            with open(writing, "wb") as pipe:
                pipe.write(PDF)
            return File.from_path(f"/dev/fd/{reading}", max_bytes=limit)

    assert through_a_pipe(len(PDF)).data == PDF
    with pytest.raises(DefinitionError, match="too large"):
        through_a_pipe(len(PDF) - 1)


def test_media_survive_json_and_leave_no_trace_when_there_are_none():
    media = {"images": [Image.from_bytes(PNG)], "files": [File.from_bytes(PDF)]}
    for value in (Message("user", "Hi", **media), ToolResult("Hi", **media)):
        assert msgspec.json.decode(msgspec.json.encode(value), type=type(value)) == value
    assert msgspec.json.encode(ToolResult("Hi", files=[])) == b'{"content":"Hi"}'
    assert msgspec.json.encode(Message("user", "", files=[])) == b'{"role":"user","content":""}'


@pytest.mark.parametrize("role", ["system", "assistant"])
async def test_media_that_no_model_would_be_sent_are_refused(role):
    history = [Message(role, "See", files=[File.from_bytes(PDF)])]

    with pytest.raises(DefinitionError, match="Put them in a user message"):
        await run(Agent("reader", Scripted("Yes.")), "Go", history=history)


async def test_a_notebook_names_a_file():
    result = await run(Agent("reader", Scripted("Yes.")), [File.from_bytes(PDF, name="<b>.pdf")])

    assert "File: &lt;b&gt;.pdf" in result._repr_html_()
