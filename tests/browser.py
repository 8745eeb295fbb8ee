"""Pages in headless browsers, for the tests of the report and the viewer.

`browser_page` starts a Chromium for one page. A module with many tests sets
`pytestmark = IN_BROWSERS` and uses `visit`, which shares one Chromium and then one Firefox.
"""

import re
from contextlib import asynccontextmanager

import pytest

from tests.servers import installs

MARKUP = "</script></noscript><script>window.ran = 1</script><img src=x onerror='window.ran = 1'>"
PHONE = {"viewport": {"width": 375, "height": 700}}
IN_BROWSERS = [pytest.mark.real, pytest.mark.asyncio(loop_scope="module")]

# Playwright's profile already switches off updates, studies and most reporting.
_QUIET_FIREFOX = {
    "toolkit.telemetry.enabled": False,
    "toolkit.telemetry.unified": False,
    "toolkit.telemetry.server": "data:,",
    "app.normandy.enabled": False,
    "browser.region.update.enabled": False,
    "browser.region.network.url": "",
    "browser.safebrowsing.downloads.enabled": False,
    "dom.push.connection.enabled": False,
    "extensions.getAddons.cache.enabled": False,
    "extensions.systemAddon.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "network.captive-portal-service.enabled": False,
    "network.dns.disabled": True,  # Whatever is left can't find its host.
    "network.proxy.type": 0,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    # A spare process for each new page costs more than it saves on a small machine.
    "dom.ipc.processPrelaunch.enabled": False,
    "fission.autostart": False,
    # Playwright never sees the end of a way back to a page that was kept in memory.
    "browser.sessionhistory.max_total_viewers": 0,
}


@asynccontextmanager
async def tab(name, path=None, **options):
    """One tab of the system's own "chromium" or "firefox", as a function that visits an address.

    A visit fails if its page has an error, runs MARKUP or asks another host.
    """
    from playwright.async_api import async_playwright

    problems = []
    launch = {"executable_path": str(path or getattr(installs, name)())}
    if name == "firefox":  # This channel drives an unpatched Firefox, over WebDriver BiDi.
        launch |= {"channel": "moz-firefox", "firefox_user_prefs": _QUIET_FIREFOX}

    async def refuse(route):
        problems.append(f"Asked for {route.request.url}")
        await route.abort()

    @asynccontextmanager
    async def visit(address, viewport=None):
        problems.clear()
        if page.viewport_size != (viewport := viewport or usual):
            await page.set_viewport_size(viewport)
        await page.goto(address)
        try:
            yield page
            assert await page.evaluate("window.ran") is None
        finally:
            await page.evaluate("try { localStorage.clear() } catch {}")
            await page.goto("about:blank")
        assert not problems, problems

    async with (
        async_playwright() as playwright,
        await getattr(playwright, name).launch(**launch) as browser,
    ):
        page = await browser.new_page(**options)
        page.set_default_timeout(20_000)
        page.on("pageerror", lambda error: problems.append(f"{error.message} {error.stack}"))
        page.on("console", lambda line: "Policy" in line.text and problems.append(line.text))
        await page.route(lambda url: not url.startswith(("file:", "http://127.0.0.1:")), refuse)
        usual = page.viewport_size
        yield visit


@asynccontextmanager
async def browser_page(chromium, address, **options):
    """A visit in a Chromium of its own."""
    async with tab("chromium", chromium, **options) as visit, visit(address) as page:
        yield page


def is_firefox(page):
    """Playwright can't set the system's theme in an unpatched Firefox, or see its downloads."""
    return page.context.browser.browser_type.name != "chromium"


def rows(page, kind):
    return page.locator(f"[role=treeitem][data-kind={kind}]")


async def shows(locator, text):
    """Waits until `text` is visible in `locator`."""
    await locator.get_by_text(text).first.wait_for()


async def selected(page, ending):
    """Waits until the page shows the step whose path has this `ending`."""
    await page.locator(
        ".path", has_text=re.compile(re.escape(ending).replace("/", r"\/") + "$")
    ).wait_for()
