"""`render.capture`: holds the responses to a page's scripts until the crawl loop stores them as pages."""

import json
from collections.abc import Callable
from contextlib import suppress

from crawl_assets.core.request import CAPTURE_HEADER, FORM_CONTENT_TYPE, Request, parse_form
from crawl_assets.core.urls import normalize_url
from crawl_assets.crawler.subrequest_client import Subrequest, SubrequestResponse

type CapturedExchange = tuple[Subrequest, SubrequestResponse]


def index_responses(
    exchanges: list[CapturedExchange], redact_text: Callable[[str], str]
) -> dict[str, SubrequestResponse]:
    """Return the distinct responses of one page by request identity. Raises InvalidUrl."""
    responses = {}
    bodies_by_identity: dict[str, set[bytes]] = {}
    for subrequest, response in exchanges:
        request = _build_request(subrequest, redact_text)
        bodies = bodies_by_identity.setdefault(request.identity, set())
        if response.body not in bodies:
            bodies.add(response.body)
            # An endpoint that keeps its position in the session gives several responses to one request.
            responses[request._replace(headers={CAPTURE_HEADER: str(len(bodies))}).identity] = response
    return responses


def _build_request(subrequest: Subrequest, redact_text: Callable[[str], str]) -> Request:
    """The script's headers are omitted, since they often have tokens."""
    request = Request(normalize_url(redact_text(subrequest.url)), subrequest.method)
    body = redact_text(subrequest.content.decode(errors="replace"))
    with suppress(ValueError, RecursionError):
        return request._replace(json=json.loads(body))
    is_form = (subrequest.headers or {}).get("content-type", "").startswith(FORM_CONTENT_TYPE)
    return request._replace(form=parse_form(body)) if is_form else request._replace(json=body or None)
