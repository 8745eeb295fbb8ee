import asyncio
import re
import sys
from pathlib import Path

import compare_prompts
import pytest

from tests.browser import browser_page, shows
from tests.cookbook.scripts import last_message, run_script
from tests.models import Responder
from thena.evals import compare


def obedient(request):
    number = re.search(r"\d{4}", last_message(request))[0]
    return number if "only its digits" in request.messages[0].content else f"It is {number}."


def test_it_gives_each_scorer_a_verdict_and_names_the_page(tmp_path, capsys):
    run_script(compare_prompts, Responder(obedient), "--report", tmp_path)
    shown = capsys.readouterr().out
    assert re.search(r"^found +unclear", shown, re.M) and re.search(r"^exact +worse", shown, re.M)
    assert Path(shown.partition("Page: ")[2].strip()).is_file()


def test_a_missing_file_is_one_line(tmp_path):
    with pytest.raises(SystemExit, match=r"^Error: .*new\.md"):
        run_script(compare_prompts, Responder(obedient), "--after", tmp_path / "new.md")


@pytest.mark.real
async def test_on_the_embedded_model_two_clicks_lead_from_the_verdict_to_the_step(
    chromium, tmp_path
):
    script = await asyncio.create_subprocess_exec(
        sys.executable, compare_prompts.__file__, "--report", tmp_path
    )
    assert await script.wait() == 0
    comparison = compare(tmp_path / "before", tmp_path / "after")
    assert comparison["exact"].verdict == "worse" and not comparison.before.failures

    async with browser_page(chromium, (tmp_path / "comparison.html").as_uri()) as page:
        await page.get_by_role("row", name="exact worse").get_by_role("link").click()
        await page.locator(":target + .panel").get_by_text("Where they part").first.click()
        await shows(page.locator("#first"), "chat1")
        step = page.locator("details:has(> #first)")
        await shows(step, "Reply with only its digits")
        await shows(step, "friendly shop assistant")
