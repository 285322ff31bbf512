"""Performs the `actions` of a `render` rule in a tab."""

from collections.abc import Awaitable, Callable
from typing import Any

from playwright.async_api import Locator
from playwright.async_api import Page as Tab

from crawl_assets.config.browser_settings import RenderAction


async def perform_action(tab: Tab, action: RenderAction, wait_until_stable: Callable[[], Awaitable[Any]]) -> bool:
    """Return False if a click was repeated `action.repeat` times and could have been repeated further.

    `wait_until_stable` returns the state of the page, or None if the page has failed.
    """
    if action.click and action.repeat:
        return await _repeat_click(_locate_element(tab, action.click), action.repeat, wait_until_stable)
    if action.click:
        await _locate_element(tab, action.click).click()
    elif action.fill:
        await _locate_element(tab, action.fill).fill(action.value or "")
    elif action.select:
        await _locate_element(tab, action.select).select_option(action.value)
    elif action.press:
        await tab.keyboard.press(action.press)
    elif action.wait_for:
        await _locate_element(tab, action.wait_for).wait_for()
    await wait_until_stable()
    return True


def _locate_element(tab: Tab, selector: str) -> Locator:
    return tab.locator(f"css={selector}").filter(visible=True).first


async def _repeat_click(element: Locator, repeat: int, wait_until_stable: Callable[[], Awaitable[Any]]) -> bool:
    previous_state = None
    for _ in range(repeat):
        if not await _is_clickable(element):
            return True
        # The event reaches the element even under an overlay such as a cookie banner.
        await element.dispatch_event("click")
        if (state := await wait_until_stable()) in (None, previous_state):
            return True
        previous_state = state
    return not await _is_clickable(element)


async def _is_clickable(element: Locator) -> bool:
    return await element.count() > 0 and await element.is_enabled()
