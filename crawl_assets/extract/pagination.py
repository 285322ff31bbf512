"""Gets and sets a request parameter in the query string, form or JSON body."""

import copy
import json
import re
from contextlib import suppress
from typing import Any
from urllib.parse import quote, unquote_plus

from crawl_assets.core.request import Request
from crawl_assets.extract.records import to_text

_ESCAPED_PLACEHOLDER = re.compile(r"%24%7B(\w+)%7D")


def get_parameter(request: Request, name: str) -> Any:
    """Return the value of parameter `name`, or None if it is absent."""
    if _is_query_parameter(request, name):
        return _get_flat_parameter(_parse_query(request.url), name)
    return _get_path_value(request.json, name) if request.form is None else _get_flat_parameter(request.form, name)


def set_parameter(request: Request, name: str, value: Any) -> Request:
    """Return a copy of `request` with `name` set to `value`. Raises ValueError if `name` is an invalid path."""
    if _is_query_parameter(request, name):
        return request._replace(
            url=_replace_query_parameter(request.url, *_encode_flat_parameter(_parse_query(request.url), name, value))
        )
    if request.form is None:
        return request._replace(json=_replace_path_value(request.json, name, value))
    name, text = _encode_flat_parameter(request.form, name, value)
    # Preserve an int, so that the request identity equals that of a seed with the same value.
    return request._replace(form={**request.form, name: value if type(request.form.get(name)) is int else text})


def _is_query_parameter(request: Request, name: str) -> bool:
    if request.method == "GET" or (request.json is None and request.form is None):
        return True
    body = request.json if request.form is None else request.form
    return name in _parse_query(request.url) and _get_path_value(body, name) is None


def _parse_query(url: str) -> dict[str, str]:
    pairs = (parameter.partition("=") for parameter in url.partition("?")[2].split("&") if parameter)
    return {unquote_plus(name): unquote_plus(value) for name, _, value in pairs}


def _replace_query_parameter(url: str, name: str, text: str) -> str:
    """Preserve the order and encoding of other parameters, since sites may route on the exact query string."""
    base_url, _, query = url.partition("?")
    escaped = quote(text, safe="")
    # Unescape secret placeholders from the original URL, as in GraphQL variables, so that they are substituted.
    escaped = _ESCAPED_PLACEHOLDER.sub(
        lambda match: f"${{{match[1]}}}" if f"${{{match[1]}}}" in url else match[0], escaped
    )
    parameters = query.split("&") if query else []
    names = [parameter.partition("=")[0] for parameter in parameters]
    indexes = [index for index, raw_name in enumerate(names) if unquote_plus(raw_name) == name]
    for index in indexes:
        parameters[index] = f"{names[index]}={escaped}"
    if not indexes:
        parameters.append(f"{quote(name, safe='[]$')}={escaped}")
    return f"{base_url}?{'&'.join(parameters)}"


def _parse_embedded_json(parameters: dict[str, Any], name: str) -> dict[str, Any] | None:
    """For `variables.after`, return the JSON object in parameter `variables`, as in GraphQL over GET or a form."""
    if "." in name and name not in parameters:
        with suppress(ValueError, TypeError, KeyError):
            data = json.loads(parameters[name.partition(".")[0]])
            return data if isinstance(data, dict) else None
    return None


def _get_flat_parameter(parameters: dict[str, Any], name: str) -> Any:
    data = _parse_embedded_json(parameters, name)
    return parameters.get(name) if data is None else _get_path_value(data, name.partition(".")[2])


def _encode_flat_parameter(parameters: dict[str, Any], name: str, value: Any) -> tuple[str, str]:
    data = _parse_embedded_json(parameters, name)
    if data is None:
        return name, to_text(value)
    outer, _, path = name.partition(".")
    return outer, to_text(_replace_path_value(data, path, value))


def _split_path(data: Any, path: str) -> list[str]:
    return [path] if isinstance(data, dict) and path in data else path.split(".")


def _get_path_value(data: Any, path: str) -> Any:
    try:
        for step in _split_path(data, path):
            data = data[int(step) if isinstance(data, list) else step]
    except LookupError, TypeError, ValueError:
        return None
    return data


def _replace_path_value(data: Any, path: str, value: Any) -> Any:
    container = result = copy.deepcopy(data)
    *steps, last = _split_path(data, path)
    try:
        for step in steps:
            if isinstance(container, dict) and container.get(step) is None:
                container[step] = {}
            container = container[int(step) if isinstance(container, list) else step]
        container[int(last) if isinstance(container, list) else last] = value
    except LookupError, TypeError, ValueError:
        raise ValueError(f"cannot set path {path!r} in the request body") from None
    return result
