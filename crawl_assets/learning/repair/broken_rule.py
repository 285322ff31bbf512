"""The result of examining one rule that stopped working."""

from typing import NamedTuple

from crawl_assets.config.yaml_diagnostics import KeyPath
from crawl_assets.core.formatters import format_count
from crawl_assets.learning.evaluation import Rule


class BrokenRule(NamedTuple):
    key_path: KeyPath
    """The location in the site's settings. A step of `each` and a `follow` rule always have an index."""
    problem: str
    old_source: Rule
    new_source: Rule | None = None
    """None if no replacement is certain enough."""
    evidence: str = ""

    @property
    def name(self) -> str:
        """Such as `products.price`, `products.each` or `follow[2].carry.category`. Indexes count from 1."""
        _, key, *steps = self.key_path
        if steps[-2:] == ["each", 0]:
            steps.pop()
        suffix = "".join(f"[{step + 1}]" if isinstance(step, int) else f".{step}" for step in steps)
        return f"follow[{key + 1}]{suffix}" if isinstance(key, int) else key + suffix.removeprefix(".fields")


def describe_problem(broken_count: int, page_count: int, *, is_empty: bool = True) -> str:
    result = "nothing" if is_empty else "something else"
    return f"finds {result} on {broken_count:,} of {format_count(page_count, 'page')}"
