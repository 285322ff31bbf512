"""Error messages for YAML syntax errors, and for valid YAML that is probably unintended."""

import re
from typing import Any

import yaml

from crawl_assets.config.value_types import is_disabled

KeyPath = tuple[str | int, ...]
"""The keys and indexes from the document root to a value."""

_CURLY_QUOTES = "“”„‘’‚«»"
_CURLY_QUOTES_HINT = "YAML does not support curly quotes; retype them as straight ones (' or \")"
_ATTRIBUTE = re.compile(r"(data|aria)-[\w-]+|item(scope|prop|type)|href|hidden|role")
_SELECTOR_SETTINGS = ("records", "follow", "ignore")
_SELECTOR_KEYS = ("css", "each", "expect", "ignore")


def lint_scalar(event: Any, key_path: KeyPath, line: str) -> str | None:
    """Return an error message if the scalar `event` is probably unintended. `line` is the line that it ends on."""
    text: str = event.value
    if event.style == '"' and "\b" in text:
        return "in double quotes \\b is a backspace; put regular expressions in 'single quotes'"
    if event.style or not key_path:
        return None
    if not text and get_send_format(key_path) and (slot := f"{{{key_path[-1]}}}") in line:
        return f"{{ }} makes a YAML block; write '{slot}' with the quotes"
    if text[:1] and text[0] in _CURLY_QUOTES:
        return _CURLY_QUOTES_HINT
    if re.match(r"\s*#[A-Za-z_]", line[event.end_mark.column :]) and _may_be_selector(key_path, text):
        return "# starts a YAML comment; put a selector with #id in 'quotes', or a space after a comment's #"
    if key_path == ("follow",) and text.lower() in ("all", "any", "yes", "true", "on"):
        return "every link is followed by default; remove `follow`, or give it a selector"
    # In a list of selectors, this would be accepted as an element name.
    in_selectors = key_path[0] in _SELECTOR_SETTINGS and key_path[-2:-1] in (("ignore",), ("follow",), ("each",))
    if in_selectors and _ATTRIBUTE.fullmatch(text) and f"[{text}]" in line:
        return f"[ ] makes a YAML list; for the attribute selector write '[{text}]' with the quotes"
    if key_path[0] in ("headers", "vars") and not text and re.match(r"\s*#\S", line[event.end_mark.column :]):
        return "# starts a YAML comment; put the value in 'quotes'"
    return None


def get_send_format(key_path: KeyPath) -> str | None:
    """Return `json` or `form` if `key_path` is in the body that a `follow` rule sends."""
    keys = [step for step in key_path if isinstance(step, str)]
    return keys[2] if keys[:2] == ["follow", "send"] and len(keys) > 2 else None


def _may_be_selector(key_path: KeyPath, text: str) -> bool:
    if key_path == ("follow",):
        return not is_disabled(text)
    # Directly under `fields` or `carry`, and as a list item, a string is shorthand for {css: ...}.
    is_shorthand = key_path[-2:-1] in (("fields",), ("carry",), ("follow",), ("ignore",))
    return key_path[0] in _SELECTOR_SETTINGS and (is_shorthand or key_path[-1] in _SELECTOR_KEYS)


def describe_syntax_error(error: yaml.MarkedYAMLError, lines: list[str]) -> tuple[int, str]:
    """Return the line number and a message, which never quotes the file."""
    problem, context = error.problem or "", error.context or ""
    line_index = error.problem_mark.line if error.problem_mark else 0
    # The parser detects an unclosed quote or bracket, or a missing colon, only on a later line.
    if error.context_mark and re.search("quoted scalar|flow|simple key", context) and "escape" not in problem:
        opening_index = error.context_mark.line
        is_nested = "flow" in context and line_index < len(lines) and re.search(r"\S[{\[]", lines[line_index])
        line_index = line_index if is_nested else opening_index
    line_index = min(line_index, len(lines) - 1)
    hint = _suggest_fix(lines[line_index], lines[max(line_index - 1, 0)], problem, context)
    return line_index + 1, f"not valid YAML ({problem}); {hint}"


def _suggest_fix(line: str, previous_line: str, problem: str, context: str) -> str:
    if "nesting depth" in problem:
        return "use fewer levels of brackets"
    if "tab character" in problem or re.match(r"[ -]*\t", line):
        return "indent with spaces, not tabs"
    if "\xa0" in line or "\xa0" in previous_line:
        return "retype the non-breaking spaces on this line or the one above as plain ones"
    if line.startswith("```"):
        return "remove the ``` lines that came with the pasted text"
    if "escape" in problem or "hexdecimal" in problem:
        return "put text with a backslash in 'single quotes'"
    if any(quote in line for quote in _CURLY_QUOTES):
        return _CURLY_QUOTES_HINT
    if "quoted scalar" in context:
        return "close the quote that opens on this line"
    if "flow" in context:
        return "close each [ and {, and put a value that contains any of [ ] { } , # in 'quotes'"
    if "simple key" in context or re.match(r"\s*[\w-]+(:[^\s/]|\s*=)", line):
        return "write `key: value`, with a colon and a space"
    if re.search(r"(:|^\s*-)\s+[\[{*&!|>%@`'\"]", line) or re.search(r":\s.*:(\s|$)", line):
        return "put the whole value in 'quotes'"
    return "check that this line is indented like the adjacent lines, and that each key above has a colon and a space"
