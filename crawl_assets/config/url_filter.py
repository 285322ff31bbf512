"""Nutch regex-urlfilter files: the first matching rule decides, and a URL that matches no rule is rejected."""

import re
from typing import NamedTuple
from urllib.parse import urlsplit

from crawl_assets.config.diagnostics import SourceLocation
from crawl_assets.config.patterns import LocatedPattern, UrlPattern, locate_pattern

_POSIX_CLASSES = {"Alpha": "a-zA-Z", "Digit": "0-9", "Alnum": "a-zA-Z0-9", "Lower": "a-z", "Upper": "A-Z"}
_JAVA_TOKEN = re.compile(
    r"\\Q(?P<quoted>.*?)(?:\\E|$)|\\p\{(?P<posix>\w+)\}|\\k<(?P<back>\w+)>|\\.|\(\?[is]+\)|\(\?<(?=\w)|."
)


class FilterRule(NamedTuple):
    is_accept: bool
    pattern: UrlPattern
    host: str | None
    """Between `> host` and `<`, a rule applies only to that host or domain."""
    line: int


class UrlFilter:
    def __init__(self, text: str) -> None:
        self.rules: list[FilterRule] = []
        self.errors: list[tuple[int, str]] = []
        """The line number and error message of each invalid line."""
        host = None
        file_name = text.location.file if isinstance(text, LocatedPattern) else "filter_file"
        for line_number, raw_line in enumerate(text.split("\n"), 1):
            line = raw_line.strip()
            if not line or line[0] == "#":
                continue
            if raw_line[0].isspace():
                self.errors.append(
                    (line_number, "Nutch skips an indented line; remove the indentation, or start with #")
                )
            elif line[0] in "<>":
                host = line[1:].strip().lower() if line[0] == ">" else None
            elif line[0] not in "+-":
                self.errors.append((line_number, "a rule starts with + to accept or - to reject"))
            else:
                try:
                    source = re.compile(_translate_java_regex(line[1:])).pattern
                    pattern = UrlPattern(locate_pattern(source, SourceLocation(file_name, line_number)))
                    self.rules.append(FilterRule(line[0] == "+", pattern, host, line_number))
                except (re.error, OverflowError, RecursionError) as error:
                    self.errors.append((line_number, f"not a regular expression in Python syntax: {error}"))
        self._has_host_rules = any(rule.host for rule in self.rules)

    def find_rule(self, url: str) -> FilterRule | None:
        hostname = f".{urlsplit(url).hostname}" if self._has_host_rules else ""
        for rule in self.rules:
            if (not rule.host or hostname.endswith(f".{rule.host}")) and rule.pattern.search(url):
                return rule
        return None

    def accepts_url(self, url: str) -> bool:
        rule = self.find_rule(url)
        return rule is not None and rule.is_accept


def _translate_java_regex(pattern: str) -> str:
    """Translate the Java syntax that Python lacks: \\Q..\\E, \\p{Alpha}, \\z, (?<name>, and (?i) in mid-pattern."""
    parts: list[str] = []
    # The flags enabled inside each open group. In Java they apply until the group closes.
    flags = [""]
    in_class = False
    for match in _JAVA_TOKEN.finditer(pattern):
        token = match[0]
        if match["quoted"] is not None:
            token = re.escape(match["quoted"])
        elif letters := _POSIX_CLASSES.get(match["posix"]):
            token = letters if in_class else f"[{letters}]"
        elif token in ("[", "]") or in_class:
            in_class = token != "]"
        elif match["back"]:
            token = f"(?P={match['back']})"
        elif token == r"\z":
            token = r"\Z"
        elif token in ("(", "(?<"):
            flags.append("")
            token = token.replace("<", "P<")
        elif token.startswith("(?"):
            token = f"{token[:-1]}:"
            flags[-1] += token
        elif token == "|":
            token = ")" * flags[-1].count(":") + "|" + flags[-1]
        elif token == ")" and len(flags) > 1:
            token += ")" * flags.pop().count(":")
        parts.append(token)
    return "".join(parts) + ")" * flags[0].count(":")
