import re
import sys
from pathlib import Path

import pytest

import thena
from tests.browser import browser_page, shows
from tests.chat.serving import chat_command, ends, fetch, press, say, send, turns
from thena.cli import main


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch, interruptible):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(Path(thena.__file__).parent.parent))


@pytest.mark.parametrize(
    ("target", "made"),
    [
        ("Agent('clerk', Scripted('Hello.'))", {"chat.db", "report"}),
        (
            "App(Agent('clerk', Scripted()), provider=Scripted('Hello.'), report='r')",
            {"chat.db", "r"},
        ),
        (
            "App(lambda ctx: 'Hello.', checkpoints=SqliteCheckpoints('own.db'))",
            {"own.db", "report"},
        ),
        (
            "type('Own', (App,), {'start': lambda app, _, **options: App.start(app, app.word, "
            "**options)})(lambda ctx: ctx.history[-1].content); desk.word = 'Hello.'",
            {"chat.db", "report"},
        ),
    ],
)
async def test_a_target_is_given_only_the_store_and_the_folder_that_it_lacks(target, made):
    Path("desk.py").write_text(
        "from thena import Agent, App\n"
        "from thena.checkpoints import SqliteCheckpoints\n"
        "from thena.testing import Scripted\n"
        f"desk = {target}"
    )

    async with chat_command("desk:desk") as url:
        assert "Hello." in (await say(url, "Hi"))[1]
        [turn] = await turns(url)
        assert (await fetch(f"{url}reports/{turn['run_id']}/report.html"))[0] == 200

    assert {path.name for path in Path().iterdir()} - {"desk.py", "__pycache__"} == made


def test_a_target_that_is_no_step_is_named(capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])

    assert main(["chat", "math:pi"]) == 1
    assert "math:pi" in capsys.readouterr().err
    assert not list(Path().iterdir())


@pytest.mark.real
@pytest.mark.parametrize(("width", "height"), [(1280, 800), (375, 667)], ids=["desktop", "phone"])
async def test_a_new_user_chats_with_a_local_model_across_a_restart(
    chromium, monkeypatch, width, height
):
    main(["create", "my-app"])
    monkeypatch.chdir("my-app")
    target = re.search(r"thena chat (\S+)\n```\n$", Path("README.md").read_text())[1]

    async with browser_page(
        chromium, "about:blank", viewport={"width": width, "height": height}, has_touch=width < 720
    ) as page:
        page.set_default_timeout(120_000)
        async with chat_command(target) as url:
            await page.goto(url)
            await send(page, "What is 123 times 45?")
            await ends(page, "done")
            await shows(page.locator(".call"), "multiply")
            assert re.search("5,?535", await page.locator(".answer").last.inner_text())

            await send(page, "Save a note that says: buy milk")
            await press(page, "Edit")
            await page.get_by_label("text", exact=True).fill("buy tea")
            await press(page, "Approve")
            await ends(page, "done", 2)
            assert Path("notes.txt").read_text() == "buy tea\n"

        async with chat_command(target) as url:
            await page.goto(url)
            if width < 720:
                await press(page, "Threads")
            await page.get_by_role("link", name="What is 123 times 45?").click()
            await ends(page, "done", 2)
            await send(page, "Which two numbers did I ask you to multiply?")
            await ends(page, "done", 3)
            assert "123" in await page.locator(".answer").last.inner_text()
            assert await page.evaluate("document.documentElement.scrollWidth") == width
