"""Finds the link to a list's next page in HTML, and writes a `follow` rule for it."""

import re
from collections.abc import Iterator, Sequence
from urllib.parse import parse_qsl, urlsplit

from turbohtml import Element

from crawl_assets.config.rules import FollowRule
from crawl_assets.core.urls import InvalidUrl, normalize_url
from crawl_assets.extract.elements import get_text
from crawl_assets.extract.follow import LinkExtractor
from crawl_assets.learning.candidates import sort_candidates
from crawl_assets.learning.evaluation import Candidate, Rule
from crawl_assets.learning.selectors import (
    find_previous_element,
    is_quotable,
    list_ancestors,
    list_selectors,
    list_simple_selectors,
)
from crawl_assets.parse.page import Page

PAGE_PARAMETER = re.compile(
    r"(?i)p|pg|pn|(?:.*[^a-z]|cur(?:rent)?)?page[d_-]?(?:n|no|num|number|index)?\]?|pagina|seite"
)
OFFSET_PARAMETER = re.compile(r"(?i)(?:.*[^a-z])?(?:offset|skip)\]?|start|from|(?:limit)?start_?(?:index|at|row)?")

_NEXT_TEXT = re.compile(
    r"(?i)\W*(?:(?:go to |the |page |página |pagina |al |zur )*"
    r"(?:next|older|continued?|suivante?|siguientes?|weiter|vor|vorwärts|nächste|volgende|successiv[aoi]|avanti|prossim[ao]"
    r"|pr[óo]xim[ao]|seguinte|nästa|neste|næste|seuraava|następn\w+|dalej|další|ďalšia|következő|următo\w+|sonraki|ileri"
    r"|berikutnya|selanjutnya|tiếp|sau|επόμεν\w+|след\w*|далее|дальше|впер[её]д|наступна|далі|التالي|بعدی|הבא|ถัดไป)"
    r"(?: (?:page|seite|pagina|página|strona|sayfa|sida|страница|posts?|entries|results?|items|\d+))*"
    r"|次(?:へ|の?ページへ?|の\d+件)?|下一?[页頁]|后一?页|다음(?: ?페이지)?|(?:load|show) more(?: \w+)?)\W*"
)
_NEXT_ARROW = re.compile(r"[>›→▶►▸❯〉＞⟩]|-+>")
_DOUBLE_ARROW = re.compile(r"»|>>|≫|››")
_NEXT_NAME = re.compile(r"(?i)(?<!__)(?<!prev)(?<!prev.)next(?!gen|js|.?prev)|\bolder\b|load.?more")
_OTHER_NAME = re.compile(r"(?i)prev(?!.?next)(?!iew)|last|first|disabled")
_WIDGET_NAME = re.compile(r"(?i)carousel|slide|slick|swiper|gallery|lightbox|calendar|month")
_PAGER_NAME = re.compile(r"(?i)pagin|pager|paging|page.?(?:nav|num|link|list)|pages")
_CURRENT_NAME = re.compile(r"(?i)current|active|selected|\b(?:cur|on|this\w*)\b")
_MIN_SCORE = 2.0
_MAX_TEXT_LENGTH = 30


def find_next_request(page: Page) -> str | None:
    """Return the identity of the next page of the list on `page`, if it links to one."""
    links = _find_next_links(page)
    return _resolve_link(page, links[0]) if links else None


def learn_next_rule(page: Page, other_pages: Sequence[Page] = ()) -> Rule | None:
    """Return a rule that follows the next page of `page`, and of as many of `other_pages` as possible."""
    if not (links := _find_next_links(page)):
        return None
    next_request = _resolve_link(page, links[0])
    expectations = [(other, find_next_request(other)) for other in other_pages]
    best_rule, best_error_count = None, len(expectations) + 1
    for candidate in sort_candidates(candidate for link in links[:4] for candidate in _iter_candidates(page, link)):
        rule = mark_pagination(candidate.rule)
        if list_followed_requests(rule, page) == {next_request}:
            error_count = sum(
                list_followed_requests(rule, other) != {request} - {None} for other, request in expectations
            )
            if error_count < best_error_count:
                best_rule, best_error_count = rule, error_count
            if not error_count:
                break
    return best_rule or _build_count_rule(page, next_request or "")


def mark_pagination(rule: Rule) -> Rule:
    return rule if FollowRule.model_validate(rule).is_pagination else {**rule, "paginate": True}


def list_followed_requests(rule: Rule, page: Page) -> set[str]:
    """Return the requests that the `follow` rule makes from `page`, if that has items."""
    return {link.request for link in LinkExtractor(FollowRule.model_validate(rule)).extract_links(page, items=[None])}


def _resolve_link(page: Page, link: Element) -> str | None:
    """Return the link's request, unless it is `page` itself or on another host."""
    try:
        request = normalize_url((link.attr("href") or "").strip(), page.base_url)
    except InvalidUrl:
        return None
    hosts = {urlsplit(url).netloc.removeprefix("www.") for url in (request, page.url)}
    return request if request != page.url and len(hosts) == 1 else None


def _find_next_links(page: Page) -> list[Element]:
    """Return the links to the most probable next page, best first."""
    scored = [
        (score, link) for link in page.tree.select("a[href], link[rel~=next]") if (score := _score_link(page, link))
    ]
    links = [link for score, link in sorted(scored, key=lambda item: -item[0]) if score >= _MIN_SCORE]
    return [link for link in links if _resolve_link(page, link) == _resolve_link(page, links[0])]


def _score_link(page: Page, link: Element) -> float:
    text, relations = " ".join(link.text.split()), (link.attr("rel") or "").lower().split()
    if len(text) > _MAX_TEXT_LENGTH * 4 or "prev" in relations:
        return 0
    descriptions = [text, link.attr("title") or "", link.attr("aria-label") or ""]
    descriptions += [image.attr("alt") or image.attr("title") or "" for image in link.select("img")]
    ancestors = list_ancestors(link, page.tree)[:4]
    wrappers = [item for item in ancestors[:2] if len(item.select("a")) == 1]
    names = " ".join(map(_get_names, [link, *wrappers, *link.select("i, span, img, svg")[:3]]))
    has_word = any(len(item) < _MAX_TEXT_LENGTH and _NEXT_TEXT.fullmatch(item) for item in descriptions)
    score = 2.0 * ("next" in relations) + 2.0 * has_word
    score += 1.5 * bool(_NEXT_NAME.search(names)) + (1.2 if _NEXT_ARROW.fullmatch(text) else 0)
    score += 0.9 * bool(_DOUBLE_ARROW.fullmatch(text))
    if text.isdecimal() and len(text) < 7 and _follows_current_number(link, wrappers, int(text)):
        score += 1.3
    if not score or not (request := _resolve_link(page, link)):
        return 0
    ancestor_names = " ".join(map(_get_names, ancestors))
    score += 0.8 * bool(_PAGER_NAME.search(f"{names} {ancestor_names}")) + _score_url(page.url, request, text)
    score -= 2.0 * bool(_OTHER_NAME.search(_get_names(link)) and not has_word)
    return score - 2.0 * bool(_WIDGET_NAME.search(f"{names} {ancestor_names}"))


def _get_names(element: Element) -> str:
    image_name = (element.attr("src") or "").rpartition("/")[2][:40]
    return " ".join([*(element.attr(name) or "" for name in ("class", "id", "data-testid")), image_name])


def _follows_current_number(link: Element, wrappers: list[Element], number: int) -> bool:
    """Whether the text before `link` is the previous number, and is marked as the current page or is not a link."""
    outer = [link, *wrappers][-1]
    previous = next((node for node in outer.previous_siblings if re.search(r"\w", node.text)), None)
    if previous is None or re.findall(r"\d+", previous.text)[-1:] != [str(number - 1)]:
        return False
    if not isinstance(previous, Element):
        return True
    elements = [previous, *previous.iter_elements()]
    return not any(item.attr("href") not in (None, "", "#") for item in elements) or any(
        item.attr("aria-current") or _CURRENT_NAME.search(_get_names(item)) for item in elements
    )


def _score_url(url: str, next_url: str, text: str) -> float:
    """Rate the evidence that `next_url` is `url` with a higher page number or offset."""
    numbers, next_numbers = ([int(item) for item in re.findall(r"\d{1,9}", value)] for value in (url, next_url))
    if re.sub(r"\d+", "", url) == re.sub(r"\d+", "", next_url) and len(numbers) == len(next_numbers):
        steps = [after - before for before, after in zip(numbers, next_numbers, strict=True) if after != before]
        return 0 if len(steps) != 1 else 1.2 if steps[0] == 1 else 0.8 if steps[0] > 0 else -1.5
    added = [number for number in next_numbers if number not in numbers]
    if next_url.startswith(re.sub(r"(?:\.\w+|/)?(?:\?.*)?$", "", url, count=1)) and len(next_numbers) > len(numbers):
        return 1.2 if added in ([], [2]) else 0.8
    return 0.7 * (text.isdecimal() and int(text) in next_numbers)


def _iter_number_candidates(page: Page, link: Element) -> Iterator[Candidate]:
    """Yield selectors for the link after the current page's number."""
    outer = next((item for item in [link, *list_ancestors(link, page.tree)[:2]] if find_previous_element(item)), link)
    if (previous := find_previous_element(outer)) is None:
        return
    markers = [item.css for item in list_simple_selectors(previous) if _CURRENT_NAME.search(item.css)]
    if previous.attr("aria-current"):
        markers.append("[aria-current]")
    if previous.tag != outer.tag:
        markers.append(previous.tag)
    elif (child := previous.select_one("[aria-current], :not(a)")) is not None:
        markers.append(f"{previous.tag}:has(> {'[aria-current]' if child.attr('aria-current') else child.tag})")
    tail = "a" if outer == link else f"{outer.tag} a"
    for ancestor in list_ancestors(outer, page.tree)[:3]:
        scope = list_simple_selectors(ancestor)[0]
        for index, marker in enumerate(markers):
            yield Candidate({"css": f"{scope.css} {marker} + {tail}"}, 4 + scope.cost + index, "selector")


def _iter_candidates(page: Page, link: Element) -> Iterator[Candidate]:
    if "next" in (relations := (link.attr("rel") or "").split()):
        test = "[rel=next]" if len(relations) == 1 else "[rel~=next]"
        yield Candidate({"css": link.tag + test}, 0.5 if link.tag == "a" else 0.6, "selector")
    if get_text(page, link).isdecimal():
        yield from _iter_number_candidates(page, link)
        return
    for selector in list_selectors(link, page.tree)[:40]:
        # Any other selector that is unique on the first page may match the link back on the second.
        if _NEXT_NAME.search(selector.css) or _NEXT_TEXT.fullmatch("".join(re.findall(r"=(.*)\]$", selector.css))):
            yield Candidate({"css": selector.css}, selector.cost, "selector")
    if (part := max(link.text.split("\xa0"), key=len).strip()) and is_quotable(part := " ".join(part.split())):
        test = f'contains(., "{part}")' if "\xa0" in link.text else f'normalize-space()="{part}"'
        yield Candidate({"xpath": f"//a[{test}]"}, 2.5, "label")
        for ancestor in list_ancestors(link, page.tree)[:4]:
            yield Candidate({"xpath": f"//{list_simple_selectors(ancestor)[0].xpath}//a[{test}]"}, 3.0, "label")
    for child in link.select("i, span, img, svg")[:3]:
        for selector in list_simple_selectors(child)[:3]:
            if selector.css != child.tag:
                yield Candidate({"css": f"a:has({selector.css})"}, 2 + selector.cost, "selector")
        if is_quotable(name := (child.attr("src") or "").rpartition("/")[2]) and name:
            yield Candidate({"css": f'a:has(img[src$="{name}"])'}, 5, "selector")


def _build_count_rule(page: Page, next_request: str) -> Rule | None:
    """Return a rule that increments the number in the URL, for a next link that no selector distinguishes."""
    parts = urlsplit(next_request)
    current = dict(parse_qsl(urlsplit(page.url).query))
    for name, value in parse_qsl(parts.query):
        if value.isdecimal() and value != current.get(name) and (start := current.get(name, "0")).isdecimal():
            step = int(value) - int(start)
            if step == 1 or (value == "2" and name not in current):
                return {"count": name} | ({"first": 0} if value == "1" else {})
            if step > 1:
                return {"count": name, "step": step}
    rule = {"count": "page", "template": re.sub(r"\d+(?=\D*$)", "{page}", parts.path)}
    return rule if "{page}" in rule["template"] and list_followed_requests(rule, page) == {next_request} else None
