"""A page in headless Chromium, for the tests of the report and the viewer."""

from contextlib import asynccontextmanager

MARKUP = "</script></noscript><script>window.ran = 1</script><img src=x onerror='window.ran = 1'>"


@asynccontextmanager
async def browser_page(chromium, address, **options):
    """Opens `address`, and fails if the page has an error, runs MARKUP or asks another host."""
    from playwright.async_api import async_playwright

    problems = []

    async def refuse(route):
        problems.append(f"Asked for {route.request.url}")
        await route.abort()

    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=str(chromium))
        page = await browser.new_page(**options)
        page.set_default_timeout(20_000)
        page.on("pageerror", lambda error: problems.append(error.stack))
        page.on("console", lambda line: "Policy" in line.text and problems.append(line.text))
        await page.route(lambda url: not url.startswith(("file:", "http://127.0.0.1:")), refuse)
        await page.goto(address)
        yield page
        assert await page.evaluate("window.ran") is None
        await browser.close()
    assert not problems


def rows(page, kind):
    return page.locator(f"[role=treeitem][data-kind={kind}]")


async def shows(locator, text):
    """Waits until `text` is visible in `locator`."""
    await locator.get_by_text(text).first.wait_for()
