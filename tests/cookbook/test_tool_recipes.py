import asyncio
import os
from dataclasses import replace

import pytest
import tool_recipes
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from tool_recipes import MAX_BYTES, command_runner, file_reader, on_site, web_reader
from yarl import URL

from tests.cookbook.scripts import run_script
from thena import Agent, ToolResult, run
from thena.testing import Scripted, call


@pytest.fixture
def folder(tmp_path):
    """A folder, with secrets beside it and links that lead to them."""
    folder = tmp_path / "docs"
    (folder / "deep").mkdir(parents=True)
    (tmp_path / "docs-private").mkdir()
    for secret in ["secret.txt", "docs-private/secret.txt", "docs/.env"]:
        (tmp_path / secret).write_text("s3cret")
    (folder / "notes.txt").write_text("one\ntwo\n", encoding="utf-8-sig")
    links = {"out": "../secret.txt", "up": "..", "loop": "loop", "env": ".env", "in": "notes.txt"}
    for name, target in links.items():
        (folder / name).symlink_to(target)
    os.mkfifo(folder / "pipe")
    return folder


@pytest.fixture
async def sites():
    """The URLs of an allowed site and of another, which must get no request."""
    trespasses = []

    async def allowed(request):
        if request.path == "/redirect":
            raise web.HTTPFound(request.query.get("to", "/redirect"))
        pages = {"/": "welcome", "/large": "x" * 10 * MAX_BYTES}
        return web.Response(
            text=pages.get(request.path), status=200 if request.path in pages else 404
        )

    async def other(request):
        trespasses.append(request)
        return web.Response(text="s3cret")

    async with (
        RawTestServer(allowed, host="127.0.0.1") as first,
        RawTestServer(other, host="127.0.0.1") as second,
    ):
        yield f"http://127.0.0.1:{first.port}", f"http://127.0.0.1:{second.port}"
    assert not trespasses


@pytest.mark.parametrize("path", ["notes.txt", "deep/../notes.txt", "in"])
def test_a_file_in_the_folder_is_read(folder, path):
    assert file_reader(folder)(path) == "one\ntwo\n"


@pytest.mark.parametrize(
    "path",
    [
        *("../secret.txt", "deep/../../secret.txt", "{parent}/secret.txt"),
        *("../docs-private/secret.txt", "out", "up/secret.txt", "loop/../out"),
        *(".env", "env", "pipe", "deep", "missing.txt", "notes.txt\0", ""),
    ],
)
async def test_anything_else_is_refused_by_both_tools(folder, path):
    path = path.format(parent=folder.parent)
    with pytest.raises(PermissionError, match="not a readable file"):
        file_reader(folder)(path)
    with pytest.raises(PermissionError, match="not a readable file"):
        await command_runner(folder, {"show": ["cat"]})("show", path)


async def test_pages_and_redirects_on_an_allowed_site_are_fetched(sites):
    site, _ = sites
    http_get = web_reader([site])
    assert await http_get(f"{site}/redirect?to=/") == ToolResult("HTTP 200\nwelcome")
    assert (await http_get(f"{site}/missing")).is_error
    assert (await http_get(f"{site}/large")).content.endswith("x\n[The rest was cut.]")
    with pytest.raises(PermissionError, match="redirects"):
        await http_get(f"{site}/redirect")


@pytest.mark.parametrize(
    "url",
    ["{other}", "{site}/redirect?to={other}", "{site}/redirect?to=//{host}", "{site}@{host}/"],
)
async def test_another_site_is_never_asked(sites, url):
    site, other = sites
    with pytest.raises(PermissionError, match="Only these sites"):
        await web_reader([site])(url.format(site=site, other=other, host=URL(other).authority))


@pytest.mark.parametrize(
    "url",
    [
        *(
            "https://docs.example.evil.example",
            "https://evildocs.example",
            "https://a.docs.example",
        ),
        *("https://docs.example@evil.example", "https://evil.example#@docs.example"),
        *("https://dоcs.example", "https://docs.example:8443", "https://me:pw@docs.example"),
        *("http://docs.example", "file://docs.example/a", "//docs.example", "docs.example"),
    ],
)
def test_a_look_alike_url_is_refused(url):
    sites = [URL("https://docs.example")]
    assert on_site(URL("https://DOCS.example:443/a"), sites).path == "/a"
    with pytest.raises(PermissionError):
        on_site(URL(url), sites)


@pytest.mark.parametrize("name", ["--help", "-", "a; touch made", "$(touch made)", "*"])
async def test_a_file_name_is_never_an_option_or_shell_code(folder, name):
    (folder / name).write_text("content")
    assert await command_runner(folder, {"show": ["cat"]})("show", name) == ToolResult("content")
    assert not (folder / "made").exists()


async def test_only_listed_commands_run_and_they_see_no_keys(folder, monkeypatch):
    monkeypatch.setenv("API_KEY", "s3cret")
    run_command = command_runner(folder, {"variables": ["sh", "-c", "env; exit 1"]})
    result = await run_command("variables", "notes.txt")
    assert result.is_error and "PATH" in result.content and "s3cret" not in result.content
    with pytest.raises(PermissionError, match="The commands are: variables"):
        await run_command("cat", "notes.txt")


async def test_a_command_that_floods_or_never_ends_is_stopped(folder):
    run_command = command_runner(folder, {"flood": ["yes"], "wait": ["sh", "-c", "sleep 600; :"]})
    assert (await run_command("flood", "notes.txt")).content.endswith("[The rest was cut.]")
    model = Scripted(call("run_command", command="wait", path="notes.txt"))
    async with asyncio.timeout(60):
        result = await run(Agent("a", model, tools=[replace(run_command, timeout=0.1)]), "Go.")
    assert "timed out" in result.history[-1].content


def test_the_script_gives_an_agent_the_tools(folder, capsys):
    model = Scripted(
        call("run_command", command="count_lines", path="notes.txt"),
        lambda request: f"It says: {request.messages[-1].content.strip()}",
    )
    run_script(tool_recipes, model, folder, "How long is notes.txt?")
    assert capsys.readouterr().out == "It says: 2 ./notes.txt\n"
