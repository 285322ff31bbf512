"""Validates the CSS, XPath, JMESPath, structured-data and template expressions in rules."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator

# `${NAME}` is a variable placeholder, not a template slot.
TEMPLATE_SLOT = re.compile(r"(?<!\$)\{(\+?)([\w.@-]*)\}")
QUOTED_STRING = re.compile(r""""[^"]*"|'[^']*'""")
_STRUCTURED_STEP = r"[\w@-]+"


def add_scope_prefix(selector: str) -> str:
    """Convert a jQuery-style child selector such as `> li` to standard CSS."""
    return f":scope {selector}" if selector.lstrip().startswith(">") else selector


def get_slot_names(template: str) -> list[str]:
    return [name or "value" for _, name in TEMPLATE_SLOT.findall(template)]


def is_template(text: str) -> bool:
    """Whether each pair of braces contains one name, which excludes GraphQL queries."""
    return not re.search(r"[{}]", re.sub(r"\$\{\w+\}", "", TEMPLATE_SLOT.sub("", text)))


def _validate_css(selector: str) -> str:
    import turbohtml

    try:
        turbohtml.parse("").select(add_scope_prefix(selector))
    except turbohtml.SelectorSyntaxError as error:
        if attribute := re.search(r"(.*)::attr\((.*?)\)", selector):
            hint = f"write {{css: '{attribute[1]}', attr: {attribute[2]}}}"
        elif "::text" in selector:
            hint = "leave out ::text, since a field is its match's text already"
        elif ":contains(" in selector:
            hint = """CSS cannot match on text; use xpath, such as //th[contains(., "Price")]"""
        elif selector.startswith(("/", "./", "(")):
            hint = f"this looks like XPath; write {{xpath: {selector!r}}}"
        else:
            hint = "check its brackets and quotes"
        raise ValueError(f"{error}: {hint}") from None
    return selector


def _validate_xpath(expression: str) -> str:
    import turbohtml

    try:
        turbohtml.XPath(expression)
    except ValueError as error:
        raise ValueError(f"not XPath 1.0 ({error}): check its brackets and quotes, or use css") from None
    code = QUOTED_STRING.sub("''", expression)
    if "$" in code:
        raise ValueError("XPath variables are not available: write the value in quotes")
    # The engine resolves functions lazily, so an unknown one in a predicate would fail only on some pages.
    for name in set(re.findall(r"(?<![\w:-])([A-Za-z][\w-]*(?::[\w-]+)?)\s*\(", code)) - {"and", "or", "div", "mod"}:
        try:
            turbohtml.parse("").xpath(f"{name}()")
        except (ValueError, TypeError) as error:
            if "unknown function" in str(error):
                raise ValueError(f"XPath 1.0 has no function {name}(): try contains() or re:test()") from None
    return expression


def _check_function_calls(node: Any) -> None:
    from jmespath.functions import Functions

    if not isinstance(node, dict):
        return
    if node["type"] == "function_expression":
        function_table: dict[str, Any] = Functions.FUNCTION_TABLE
        name, argument_count = node["value"], len(node["children"])
        if name not in function_table:
            raise ValueError(f"JMESPath has no function {name}(); it has {', '.join(sorted(function_table))}")
        signature = function_table[name]["signature"]
        if argument_count < len(signature) or (argument_count > len(signature) and not signature[-1].get("variadic")):
            raise ValueError(f"{name}() takes {len(signature)} argument(s), not {argument_count}")
    for child in node["children"]:
        _check_function_calls(child)


def _validate_jmespath(path: str) -> str:
    import jmespath

    try:
        parsed = jmespath.compile(path).parsed
    except ValueError:
        if path.startswith(("$", ".")):
            hint = "leave out the leading $ or dot, as in items[0].name; @ is the whole value"
        elif re.search(r"\.\d", path):
            hint = "write an index in brackets, as in items[0].name"
        else:
            hint = """check its brackets, and put a name that contains - @ : or a space in double quotes: '"@id"'"""
        raise ValueError(f"{path!r} is not JMESPath: {hint}") from None
    _check_function_calls(parsed)
    return path


def _validate_structured_path(path: str) -> str:
    if path.startswith("og."):
        raise ValueError(f"write OpenGraph names with colons: {path.replace('.', ':')}")
    if not re.fullmatch(rf"\w+(:[\w.-]+)+|{_STRUCTURED_STEP}(\|\w+)*(\.{_STRUCTURED_STEP})*", path):
        raise ValueError(
            "write a type and its properties, such as Product.offers.price, or an OpenGraph name, such as og:title;"
            " to filter or index, add json"
        )
    return path


def _validate_template(template: str) -> str:
    if not is_template(template):
        raise ValueError("braces in a template hold one name, such as /items/{id}")
    return template


Css = Annotated[str, AfterValidator(_validate_css)]
XPath = Annotated[str, AfterValidator(_validate_xpath)]
JmesPath = Annotated[str, AfterValidator(_validate_jmespath)]
StructuredPath = Annotated[str, AfterValidator(_validate_structured_path)]
Template = Annotated[str, AfterValidator(_validate_template)]
