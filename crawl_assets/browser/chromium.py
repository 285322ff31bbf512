"""The Chromium process. It is launched for the first rendered page, and has no network access of its own."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from playwright.async_api import Browser, BrowserContext, Error, Playwright, async_playwright

from crawl_assets.config.settings import Settings
from crawl_assets.core.errors import CrawlError

MAX_TABS = 4
_EXECUTABLES = (
    "chromium",
    "chromium-browser",
    "google-chrome",
    "google-chrome-stable",
    "chrome",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
)
_NETWORK_ISOLATION_FLAGS = [
    # IP addresses use the resolver too, so connections that bypass interception, such as WebSockets, fail.
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--no-proxy-server",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--disable-quic",
    "--disable-background-networking",
]
_DISABLE_WEBRTC_SCRIPT = "delete window.RTCPeerConnection; delete window.webkitRTCPeerConnection;"
# The rest of the environment holds the site's secrets.
_INHERITED_VARIABLES = ("PATH", "HOME", "TMPDIR", "LANG", "LD_LIBRARY_PATH", "XDG_RUNTIME_DIR", "FONTCONFIG_PATH")
_CLOSE_TIMEOUT_SECONDS = 15


class ChromiumProcess:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._executable = _find_executable(settings.browser.path)
        self._tab_semaphore = asyncio.Semaphore(MAX_TABS)
        self._launch_lock = asyncio.Lock()
        self._playwright: Playwright | None = None
        self._browser: Browser | None = None

    @asynccontextmanager
    async def open_context(self) -> AsyncIterator[BrowserContext]:
        """Each context has its own process and storage, so no page's state or hang affects another page."""
        async with self._tab_semaphore:
            browser = await self._get_or_launch_browser()
            context = await browser.new_context(
                service_workers="block",
                accept_downloads=False,
                timezone_id=self._settings.timezone,
                locale=(self._settings.locale or "en_US").replace("_", "-"),
            )
            try:
                context.set_default_timeout(0)
                await context.add_init_script(_DISABLE_WEBRTC_SCRIPT)
                yield context
            finally:
                with suppress(Error, TimeoutError):
                    await asyncio.wait_for(context.close(), _CLOSE_TIMEOUT_SECONDS)

    async def _get_or_launch_browser(self) -> Browser:
        async with self._launch_lock:
            if self._browser and self._browser.is_connected():
                return self._browser
            self._playwright = self._playwright or await async_playwright().start()
            uses_sandbox = self._settings.browser.sandbox and os.geteuid() != 0
            try:
                self._browser = await self._playwright.chromium.launch(
                    executable_path=self._executable,
                    args=_NETWORK_ISOLATION_FLAGS,
                    env={name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ},
                    chromium_sandbox=uses_sandbox,
                    handle_sigint=False,
                )
            except Error as error:
                has_sandbox_failed = uses_sandbox and "sandboxing failed" in error.message.lower()
                cause = error.message.partition("\n")[0]
                hint = "; the sandbox is unavailable, so for trusted sites set `browser: {sandbox: false}`"
                raise CrawlError(f"{self._executable} did not start: {cause}{hint * has_sandbox_failed}") from None
            return self._browser

    async def close(self) -> None:
        """Playwright's driver terminates the browser, also if this process crashes."""
        if self._playwright:
            await self._playwright.stop()


def _find_executable(path: str | None) -> str:
    if executable := next(
        filter(None, map(shutil.which, [str(Path(path).expanduser())] if path else _EXECUTABLES)), None
    ):
        return executable
    if path:
        raise CrawlError(f"`browser` is {path}, which is not an executable")
    raise CrawlError(
        "`render` needs Chromium or Chrome, and neither is on PATH. Run `apt-get install chromium` or "
        "`brew install --cask google-chrome`, or set the executable with `browser: PATH`"
    )
