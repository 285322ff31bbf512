"""Finds the credentials that a `links` hook puts in request headers, so that placeholders can replace them."""

import ast
from collections.abc import Iterator, Mapping
from contextlib import suppress

from crawl_assets.config.diagnostics import SourceLocation
from crawl_assets.config.hook_source import HookSource
from crawl_assets.config.secrets.detection import is_credential
from crawl_assets.config.secrets.literal_credentials import LiteralCredentials
from crawl_assets.config.secrets.site_secrets import LINK_HEADERS, PLACEHOLDER
from crawl_assets.config.seeds import SeedCollector


def bind_hook_credentials(
    hooks: HookSource, seeds: SeedCollector, literals: LiteralCredentials, environ: Mapping[str, str]
) -> None:
    """Register the variables and literal header credentials in the source of `hooks`."""
    if "links" not in hooks.hook_names:
        return
    nodes = list(_iter_nodes(hooks))
    header_nodes = [node.value for node in nodes if isinstance(node, ast.keyword) and node.arg == "headers"]
    if not header_nodes:
        return
    assigned = {
        target.id: node.value
        for node in nodes
        if isinstance(node, ast.Assign)
        for target in node.targets
        if isinstance(target, ast.Name)
    }

    def resolve_name(node: ast.expr | None) -> ast.expr | None:
        return assigned.get(node.id) if isinstance(node, ast.Name) else node

    texts = {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    # A text can be a JavaScript template, or equal the name of a variable by coincidence.
    names = {name for text in texts for name in PLACEHOLDER.findall(text) if environ.get(name)}
    names |= {text for text in texts if environ.get(text) and is_credential(text, environ[text])}
    for node in map(resolve_name, header_nodes):
        for key, value in zip(node.keys, node.values, strict=True) if isinstance(node, ast.Dict) else ():
            match key, resolve_name(value):
                case ast.Constant(str(name)), ast.Constant(str(text)):
                    names |= literals.values.keys() & PLACEHOLDER.findall(literals.replace_in_header(name, text))
                    seeds.placeholder_parameters |= {(name, variable): None for variable in names if variable in text}
    for name in sorted(names):
        seeds.variables.setdefault((LINK_HEADERS, name), SourceLocation(hooks.path))


def _iter_nodes(hooks: HookSource) -> Iterator[ast.AST]:
    for source in hooks.sources:
        with suppress(SyntaxError):  # A module that is imported inside a function has not been compiled yet.
            yield from ast.walk(ast.parse(source.removeprefix("\ufeff")))
