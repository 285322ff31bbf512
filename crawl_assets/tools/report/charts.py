"""Charts as inline SVG. All text is escaped here, and colors are class names in report.css."""

import math
from collections.abc import Mapping, Sequence
from html import escape
from typing import NamedTuple

from crawl_assets.core.formatters import sanitize_text

_WIDTH, _HEIGHT = 460, 200
_MARGIN_RIGHT, _MARGIN_TOP, _MARGIN_BOTTOM = 16, 10, 24
_ROW_HEIGHT, _MAX_LABEL_LENGTH = 17, 20


class Axis(NamedTuple):
    """A horizontal axis of equal-width buckets."""

    labels: Sequence[str]
    """One tooltip label per bucket."""
    ticks: Mapping[int, str]


def escape_text(value: object) -> str:
    return escape(sanitize_text(value))


def format_compact_number(number: float) -> str:
    for unit, size in (("M", 1e6), ("k", 1e3)):
        if number >= size:
            return f"{number / size:.3g}{unit}"
    return f"{number:.3g}" if number < 100 else f"{number:.0f}"


def format_percent(ratio: float) -> str:
    """Format `ratio` without rounding to 0% or 100%."""
    return f"{ratio:.0%}" if ratio in (0, 1) or 0.01 <= ratio <= 0.99 else f"{min(max(ratio, 0.001), 0.999):.1%}"


class _Canvas:
    def __init__(self, label: str, *, left: int = 42, height: int = _HEIGHT) -> None:
        self.left, self.baseline, self._height, self._label = left, height - _MARGIN_BOTTOM, height, label
        self._parts: list[str] = []

    def scale_x(self, ratio: float) -> float:
        return round(self.left + ratio * (_WIDTH - _MARGIN_RIGHT - self.left), 1)

    def scale_y(self, ratio: float) -> float:
        return round(self.baseline - ratio * (self.baseline - _MARGIN_TOP), 1)

    def add_element(self, tag: str, css_class: str, tooltip: str = "", **attributes: object) -> None:
        attribute_text = "".join(f' {name}="{escape_text(value)}"' for name, value in attributes.items())
        title = f"<title>{escape_text(tooltip)}</title>" if tooltip else ""
        self._parts.append(f'<{tag} class="{css_class}"{attribute_text}>{title}</{tag}>')

    def add_text(self, x: float, y: float, content: str, css_class: str) -> None:
        self._parts.append(f'<text class="{css_class}" x="{x:.1f}" y="{y:.1f}">{escape_text(content)}</text>')

    def add_gridline(self, ratio: float, label: str) -> None:
        self.add_element("path", "grid", d=f"M{self.left} {self.scale_y(ratio)}H{self.scale_x(1)}")
        self.add_text(self.left - 6, self.scale_y(ratio) + 4, label, "end")

    def add_count_axis(self, max_value: float) -> int:
        """Draw the horizontal gridlines and return the axis maximum."""
        step = max(_round_up_step(max_value / 4), 1)
        axis_max = max(math.ceil(max_value / step), 1) * int(step)
        for value in range(0, axis_max + 1, int(step)):
            self.add_gridline(value / axis_max, format_compact_number(value))
        return axis_max

    def add_tick(self, ratio: float, label: str) -> None:
        self.add_element("path", "grid", d=f"M{self.scale_x(ratio)} {self.baseline}v4")
        self.add_text(min(self.scale_x(ratio), _WIDTH - 3.2 * len(label)), self.baseline + 17, label, "middle")

    def add_bucket_axis(self, axis: Axis, tooltips: Sequence[str] = ()) -> None:
        bucket_count = len(axis.labels)
        for index, label in axis.ticks.items():
            self.add_tick((index + 0.5) / bucket_count, label)
        for index, tooltip in enumerate(tooltips):
            if tooltip:
                box = {
                    "x": self.scale_x(index / bucket_count),
                    "y": _MARGIN_TOP,
                    "width": self.scale_width(1 / bucket_count),
                    "height": self.scale_height(1),
                }
                self.add_element("rect", "hover", f"{axis.labels[index]}\n{tooltip}", **box)

    def scale_width(self, ratio: float) -> float:
        return round(ratio * (_WIDTH - _MARGIN_RIGHT - self.left), 2)

    def scale_height(self, ratio: float) -> float:
        return round(ratio * (self.baseline - _MARGIN_TOP), 2)

    def render_svg(self, legend: Mapping[str, str]) -> str:
        legend_items = "".join(f'<li><i class="{color}"></i>{escape_text(name)}</li>' for name, color in legend.items())
        opening_tag = f'<svg viewBox="0 0 {_WIDTH} {self._height}" role="img" aria-label="{escape_text(self._label)}">'
        return f'{opening_tag}{"".join(self._parts)}</svg><ul class="legend">{legend_items}</ul>'


def _round_up_step(minimum: float) -> float:
    power = 10.0 ** math.floor(math.log10(max(minimum, 1e-9)))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= minimum)


def _build_tooltips(series: Mapping[str, Sequence[int | None]]) -> list[str]:
    buckets = (zip(series, values, strict=True) for values in zip(*series.values(), strict=True))
    return ["\n".join(f"{name}: {value:,}" for name, value in bucket if value) for bucket in buckets]


def render_bar_chart(label: str, axis: Axis, counts: Mapping[str, Sequence[int]], colors: Mapping[str, str]) -> str:
    """Render a bar chart, stacked in the order of `colors`."""
    canvas, bucket_count = _Canvas(label), len(axis.labels)
    series = {name: counts[name] for name in colors if name in counts}
    axis_max = canvas.add_count_axis(max(map(sum, zip(*series.values(), strict=True))))
    stack_heights = [0] * bucket_count
    for name, values in series.items():
        shapes = []
        for index, value in enumerate(values):
            if value:
                # A minimum height of 1 keeps one error among thousands of fetches visible.
                corner, width = (
                    f"{canvas.scale_x((index + 0.1) / bucket_count)} {canvas.scale_y(stack_heights[index] / axis_max)}",
                    0.8 / bucket_count,
                )
                shapes.append(
                    f"M{corner}v-{max(canvas.scale_height(value / axis_max), 1)}h"
                    f"{canvas.scale_width(width)}V{corner.split()[1]}z"
                )
                stack_heights[index] += value
        canvas.add_element("path", f"area {colors[name]}", d="".join(shapes))
    canvas.add_bucket_axis(axis, _build_tooltips(series))
    return canvas.render_svg({f"{name} {sum(values):,}": colors[name] for name, values in series.items()})


def render_line_chart(label: str, axis: Axis, series: Mapping[str, Sequence[int | None]], colors: Sequence[str]) -> str:
    """Render one step line per series."""
    canvas, bucket_count, legend = _Canvas(label), len(axis.labels), {}
    axis_max = canvas.add_count_axis(max(value or 0 for values in series.values() for value in values))
    for series_index, (name, values) in enumerate(series.items()):
        color = legend[f"{name} {values[-1] or 0:,}"] = colors[series_index % len(colors)]
        points = [
            (canvas.scale_x((index + 0.5) / bucket_count), canvas.scale_y(value / axis_max))
            for index, value in enumerate(values)
            if value is not None
        ]
        if points:
            start = "M{} {}".format(*points[0])
            canvas.add_element("path", f"line {color}", d=start + "".join(f"H{x}V{y}" for x, y in points[1:]))
            canvas.add_element("circle", f"area {color}", cx=points[-1][0], cy=points[-1][1], r=3)
    canvas.add_bucket_axis(axis, _build_tooltips(series))
    return canvas.render_svg(legend)


def render_strip_chart(label: str, axis: Axis, ratios: Mapping[str, Sequence[float | None]]) -> str:
    """Render one strip per name, whose height in each bucket is its ratio."""
    row_height = max(_ROW_HEIGHT, min(2 * _ROW_HEIGHT, (_HEIGHT - _MARGIN_BOTTOM) // len(ratios)))
    canvas, bucket_count = (
        _Canvas(label, left=160, height=len(ratios) * row_height + _MARGIN_BOTTOM + 2),
        len(axis.labels),
    )
    for row_index, (name, values) in enumerate(ratios.items()):
        baseline, strip_height, known_values = (
            (row_index + 1) * row_height,
            row_height - 4,
            [value for value in values if value is not None],
        )
        middle = baseline - strip_height / 2 + 4
        canvas.add_text(
            0, middle, name if len(name) <= _MAX_LABEL_LENGTH else f"…{name[1 - _MAX_LABEL_LENGTH :]}", "name"
        )
        canvas.add_text(canvas.left - 6, middle, "–" if values[-1] is None else format_percent(values[-1]), "end")
        for css_class, heights in (("red faint", [value is not None for value in values]), ("green", values)):
            outline = "".join(
                f"V{baseline - strip_height * (height or 0):.1f}H{canvas.scale_x((index + 1) / bucket_count)}"
                for index, height in enumerate(heights)
                if index == bucket_count - 1 or height != heights[index + 1]
            )
            tooltip = (
                f"{name}: {format_percent(min(known_values))} to {format_percent(max(known_values))}"
                if known_values
                else name
            )
            canvas.add_element(
                "path", f"area {css_class}", tooltip, d=f"M{canvas.left} {baseline}{outline}V{baseline}z"
            )
    canvas.add_bucket_axis(axis._replace(ticks=dict(list(axis.ticks.items())[::-2])))
    return canvas.render_svg({"filled": "green", "empty": "red faint"})


def render_curve_chart(label: str, series: Mapping[tuple[str, str], Sequence[tuple[float, float]]], unit: str) -> str:
    """Plot ratios on a logarithmic x axis. `series` is keyed by (name, color); a single point is drawn as a dot."""
    canvas = _Canvas(label)
    x_values, ratios = zip(*(point for points in series.values() for point in points), strict=True)
    log_min, log_max = math.log10(min(x_values)), math.log10(max(x_values))
    step = max(_round_up_step((1 - min(ratios)) / 5), 0.01)
    gridline_count = max(math.ceil((1 - min(ratios)) / step), 1)
    for gridline_index in range(gridline_count + 1):
        canvas.add_gridline(1 - gridline_index / gridline_count, f"{abs(1 - gridline_index * step):.0%}")
    factors = (1, 2, 5) if log_max - log_min < 2.6 else (1,)
    for x_value in (
        factor * 10.0**power for power in range(math.floor(log_min), math.ceil(log_max)) for factor in factors
    ):
        if log_min <= math.log10(x_value) <= log_max:
            canvas.add_tick((math.log10(x_value) - log_min) / (log_max - log_min), format_compact_number(x_value))
    for (name, color), points in series.items():
        coordinates = [
            (
                canvas.scale_x((math.log10(x_value) - log_min) / (log_max - log_min)),
                canvas.scale_y(1 - (1 - ratio) / (gridline_count * step)),
            )
            for x_value, ratio in points
        ]
        canvas.add_element("path", f"line {color}", d="M" + "L".join(f"{x} {y}" for x, y in coordinates))
        for (x, y), (x_value, ratio) in zip(coordinates, points, strict=True):
            tooltip = f"{name}\n{format_percent(ratio)} with {format_compact_number(x_value)} {unit}"
            canvas.add_element("circle", f"area {color}" if len(points) == 1 else "hover", tooltip, cx=x, cy=y, r=5)
    return canvas.render_svg(dict(series.keys()))
