"""Edits a user's YAML file by replacing only the text of the values that change.

A round-trip YAML library would normalize indentation and spacing in the whole file, and apply other scalar types
than `config/yaml_file.py` does.
"""

import codecs
import math
import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import webencodings
import yaml
from turbohtml.detect import detect

from crawl_assets.config.diagnostics import DiagnosticCollector, format_path
from crawl_assets.config.yaml_diagnostics import KeyPath
from crawl_assets.config.yaml_file import parse_yaml, strip_locations
from crawl_assets.core.errors import SiteFileError

_CODECS_BY_BOM = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_LINE_END = re.compile(r"\r\n|\r|\n|\Z")
_DEFAULT_INDENT = 2


@dataclass
class YamlDocument:
    """The text of one file. `set_value` changes `text`, and only `save` changes the file."""

    path: Path
    original_text: str
    text: str
    codec: str = "utf-8"
    byte_order_mark: bytes = b""

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read `path`. A missing file is an empty document, which `save` creates."""
        try:
            data = path.read_bytes()
        except FileNotFoundError:
            return cls(path, "", "")
        except OSError as error:
            raise SiteFileError(f"{format_path(path)}: cannot be read: {error.strerror}") from None
        bom = next(filter(data.startswith, _CODECS_BY_BOM), b"")
        # The codecs of `detect` only decode.
        encoding = None if data.isascii() else webencodings.lookup(detect(data).encoding or "")
        codec = _CODECS_BY_BOM.get(bom) or (encoding.codec_info.name if encoding else "utf-8")
        text = data[len(bom) :].decode(codec, "replace")
        if bom + text.encode(codec, "replace") != data:
            raise SiteFileError(f"{format_path(path)}: cannot be edited as {codec} without loss; save it in UTF-8")
        return cls(path, text, text, codec, bom)

    def parse_values(self) -> dict[str, Any]:
        return _parse_values(self.text, self.path)

    def set_value(self, key_path: KeyPath, value: Any, *, block_depth: int = 0) -> None:
        """Set or add `value` at `key_path`, creating missing mappings. An index equal to a list's length appends.

        The first `block_depth` levels of a new `value` are in block style, and the others in flow style.
        """
        old_values = self.parse_values()
        new_values = _replace_value(old_values, key_path, value)
        editor = _TextEditor(self.text, len(key_path) + block_depth, self.codec.startswith("utf"))
        text = editor.update_document(old_values, new_values)
        actual_values = _parse_values(text, self.path)
        stored_value: Any = actual_values
        for step in key_path:
            stored_value = stored_value[step]
        if actual_values != _replace_value(old_values, key_path, stored_value):
            raise SiteFileError(
                f"{format_path(self.path)}: {'.'.join(map(str, key_path))} is part of a YAML anchor, "
                "so an edit would also change its aliases; edit it by hand"
            )
        self.text = text

    def save(self) -> None:
        """Replace the file atomically, keeping its permissions and any symbolic link to it."""
        if self.load(self.path).original_text != self.original_text:
            raise SiteFileError(f"{format_path(self.path)}: was modified by another program; run the command again")
        target = self.path.resolve()
        temporary_path = target.with_name(f".{target.name}.{os.getpid()}.tmp")
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            with temporary_path.open("wb") as file:
                if target.exists():
                    shutil.copymode(target, temporary_path)
                file.write(self.byte_order_mark + self.text.encode(self.codec))
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(target)
        except OSError as error:
            raise SiteFileError(f"{format_path(self.path)}: cannot be written: {error.strerror}") from None
        finally:
            if temporary_path.exists():
                temporary_path.unlink()
        self.original_text = self.text


def format_inline(value: Any, *, in_flow: bool = False, allow_unicode: bool = True) -> str:
    """Return `value` as one line of YAML. A plain scalar may contain fewer characters `in_flow` than in a block."""
    in_flow = in_flow or isinstance(value, dict | list)
    text: str = yaml.dump(
        [value],
        Dumper=_InlineDumper,
        default_flow_style=in_flow,
        width=math.inf,
        allow_unicode=allow_unicode,
        sort_keys=False,
    )
    return text[1:-2] if in_flow else text[2:-1]


class _InlineDumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def choose_scalar_style(self) -> Any:
        is_single_line = self.event.value.isprintable()  # type: ignore[union-attr,attr-defined,unused-ignore]
        return super().choose_scalar_style() if is_single_line else '"'


# Site files read these as numbers or booleans, and YAML 1.1 does not, so PyYAML would not quote them.
_InlineDumper.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"(?i)[-+.\d][-+.\de]*$|true$|false$"), None)


def _parse_values(text: str, path: Path) -> dict[str, Any]:
    diagnostics = DiagnosticCollector()
    mapping = parse_yaml(re.sub(r"\r\n?", "\n", text), format_path(path), diagnostics)
    diagnostics.raise_if_any()
    values: dict[str, Any] = strip_locations(mapping)
    return values


def _replace_value(container: Any, key_path: KeyPath, value: Any) -> Any:
    """Return a copy of `container` with `value` at `key_path`. An index converts a single value into a list."""
    if not key_path:
        return value
    step = key_path[0]
    if isinstance(step, int):
        items = container if isinstance(container, list) else [] if container is None else [container]
        item = _replace_value(items[step] if step < len(items) else None, key_path[1:], value)
        return [*items[:step], item, *items[step + 1 :]]
    mapping = container if isinstance(container, dict) else {}
    return mapping | {step: _replace_value(mapping.get(step), key_path[1:], value)}


@dataclass
class _Node:
    """The character range of a value. The children of a mapping alternate between keys and values."""

    event: Any
    start: int
    end: int
    children: list[_Node] = field(default_factory=list)

    @property
    def is_block(self) -> bool:
        return isinstance(self.event, yaml.CollectionStartEvent) and not self.event.flow_style


class _Splice(NamedTuple):
    start: int
    end: int
    text: str


class _TextEditor:
    def __init__(self, text: str, block_depth: int, allow_unicode: bool) -> None:
        self._text, self._block_depth, self._allow_unicode = text, block_depth, allow_unicode
        self._newline = self._find_line_end(0)[0] or "\n"
        nested_key = re.search(r"(?m)^\w+:\s*?[\r\n]( +)\w", text)
        self._indent = len(nested_key[1]) if nested_key else _DEFAULT_INDENT

    def update_document(self, old_values: dict[str, Any], new_values: dict[str, Any]) -> str:
        events = yaml.parse(self._text, Loader=yaml.CSafeLoader)
        roots = [self._build_node(event, events) for event in events if isinstance(event, yaml.MappingStartEvent)]
        text = self._text
        if not roots:
            separator = self._newline if text and not text.endswith(("\n", "\r")) else ""
            return text + separator + self._format_block(new_values, 0, 0).lstrip() + self._newline
        splices = list(self._update_mapping(roots[0], old_values, new_values, 0))
        # Of two insertions at one index, the earlier one belongs to the more deeply nested collection.
        for splice in reversed(sorted(splices, key=lambda splice: splice.start)):  # noqa: C413
            text = text[: splice.start] + splice.text + text[splice.end :]
        return text

    def _build_node(self, event: Any, events: Iterator[Any]) -> _Node:
        node = _Node(event, event.start_mark.index, event.end_mark.index)
        if isinstance(event, yaml.CollectionStartEvent):
            while not isinstance(child_event := next(events), yaml.CollectionEndEvent):
                node.children.append(self._build_node(child_event, events))
            node.end = node.children[-1].end if node.is_block else child_event.end_mark.index  # type: ignore[union-attr]
        else:  # A block scalar's range includes its trailing line breaks.
            node.end = node.start + len(self._text[node.start : node.end].rstrip())
        return node

    def _update_node(self, node: _Node, parent: _Node, old: Any, new: Any, depth: int) -> Iterator[_Splice]:
        if old == new:
            return
        if isinstance(node.event, yaml.MappingStartEvent) and isinstance(new, dict) and old and new:
            own_keys = {key.event.value for key in node.children[::2]}
            if old.keys() - new.keys() <= own_keys:  # A key that is merged by << cannot be removed.
                yield from self._update_mapping(node, old, new, depth)
                return
        if isinstance(node.event, yaml.SequenceStartEvent) and isinstance(new, list) and 0 < len(old) <= len(new):
            for child, old_item, new_item in zip(node.children, old, new, strict=False):
                yield from self._update_node(child, node, old_item, new_item, depth + 1)
            yield from self._append_items(node, new[len(old) :], depth)
            return
        yield from self._replace_node(node, parent, new, depth)

    def _update_mapping(self, node: _Node, old: dict[str, Any], new: dict[str, Any], depth: int) -> Iterator[_Splice]:
        entries = list(zip(node.children[::2], node.children[1::2], strict=True))
        own_keys = {key.event.value for key, _ in entries}
        added_keys = [name for name in new if name not in own_keys and (name not in old or old[name] != new[name])]
        previous_end = None
        for index, (key, value) in enumerate(entries):
            name = key.event.value
            if name in new:
                yield from self._update_node(value, node, old[name], new[name], depth + 1)
            elif name in old and added_keys:  # Reuse the entry, so that its comment and position are kept.
                new_name = added_keys.pop(0)
                yield _Splice(key.start, key.end, self._format_inline(new_name, node))
                yield from self._update_node(value, node, old[name], new[new_name], depth + 1)
            elif name in old and previous_end is None:
                yield _Splice(key.start, entries[index + 1][0].start, "")
                continue
            elif name in old and node.is_block:
                line_start = len(self._text[: key.start].rstrip(" ").removesuffix(self._newline))
                yield _Splice(line_start, self._find_line_end(value.end).start(), "")
            elif name in old and previous_end:
                yield _Splice(previous_end, value.end, "")
            previous_end = value.end
        yield from self._append_items(node, {name: new[name] for name in added_keys}, depth)

    def _append_items(self, node: _Node, items: dict[str, Any] | list[Any], depth: int) -> Iterator[_Splice]:
        if not items:
            return
        if node.is_block:
            line_end = self._find_line_end(node.end).start()
            yield _Splice(line_end, line_end, self._format_block(items, self._get_column(node), depth))
        else:
            end, separator = (node.children[-1].end, ", ") if node.children else (node.end - 1, "")
            yield _Splice(end, end, separator + self._format_inline(items, node)[1:-1])

    def _replace_node(self, node: _Node, parent: _Node, value: Any, depth: int) -> Iterator[_Splice]:
        start = node.start
        is_block_entry = parent.is_block and isinstance(parent.event, yaml.MappingStartEvent)
        is_new_block = is_block_entry and self._is_block(value, depth)
        if is_block_entry and (node.is_block or is_new_block):
            key = parent.children[parent.children.index(node) - 1]
            start = self._text.index(":", key.end) + 1
        if is_new_block:
            line_end = self._find_line_end(node.end).start()
            block = self._format_block(value, self._get_column(parent) + self._indent, depth)
            yield _Splice(start, line_end, self._text[node.end : line_end] + block)
        else:
            separator = " " if self._text[start - 1] in ":-" else ""
            yield _Splice(start, node.end, separator + self._format_inline(value, parent))

    def _is_block(self, value: Any, depth: int) -> bool:
        return isinstance(value, dict | list) and bool(value) and depth < self._block_depth

    def _format_inline(self, value: Any, parent: _Node | None = None) -> str:
        return format_inline(value, in_flow=bool(parent and not parent.is_block), allow_unicode=self._allow_unicode)

    def _format_block(self, items: dict[str, Any] | list[Any], column: int, depth: int) -> str:
        """Return one line for each of `items`, each preceded by a line break."""
        prefix = self._newline + " " * column
        if isinstance(items, list):
            return "".join(f"{prefix}- {self._format_inline(item)}" for item in items)
        return "".join(
            f"{prefix}{self._format_inline(key)}:"
            + (
                self._format_block(value, column + self._indent, depth + 1)
                if self._is_block(value, depth + 1)
                else f" {self._format_inline(value)}"
            )
            for key, value in items.items()
        )

    def _get_column(self, node: _Node) -> int:
        """Return the column of the keys or dashes of the block collection `node`."""
        start = node.children[0].start
        if isinstance(node.event, yaml.SequenceStartEvent):
            start = self._text.rindex("-", 0, start)
        return start - max(self._text.rfind("\n", 0, start), self._text.rfind("\r", 0, start)) - 1

    def _find_line_end(self, index: int) -> re.Match[str]:
        match = _LINE_END.search(self._text, index)
        assert match is not None
        return match
