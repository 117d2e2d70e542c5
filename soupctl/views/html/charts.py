"""The report's drawings, as inline SVG that takes its colours from the page."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from soupctl.views import graphs
from soupctl.views.html.markup import Markup, tag
from soupctl_crds.address import Address

Points = Sequence[Sequence[float]]
_BOX, _STEP = (176, 44), (216, 58)
_LINE, _LETTER = 18, 6.6


@dataclass(frozen=True)
class _Axis:
    low: float
    high: float
    start: float
    end: float

    def __call__(self, value: float) -> float:
        share = (value - self.low) / (self.high - self.low) if self.high > self.low else 0.5
        return round(self.start + share * (self.end - self.start), 1)


def graph(inputs: graphs.Inputs, states: Mapping[Address, tuple[str, str]]) -> Markup:
    """`states` holds each resource's state, and the tone to draw it in."""
    edges = graphs.direct(inputs)

    @cache
    def column(address: Address) -> int:
        return max((column(source) + 1 for source in edges[address]), default=0)

    columns = defaultdict(list)
    corners: dict[Address, tuple[int, int]] = {}
    for address in sorted(edges, key=column):
        columns[column(address)].append(address)
    height = max(map(len, columns.values())) * _STEP[1]
    for index, members in columns.items():
        top = (height - len(members) * _STEP[1]) // 2
        corners |= {
            a: (index * _STEP[0] + 2, top + row * _STEP[1] + 6) for row, a in enumerate(members)
        }
    links = [
        _link(corners[source], corners[a]) for a, sources in edges.items() for source in sources
    ]
    boxes = [_box(address, corner, *states[address]) for address, corner in corners.items()]
    width = (len(columns) - 1) * _STEP[0] + _BOX[0] + 4
    return tag("div", _svg(width, height, "The graph of resources", links, boxes), class_="scrolls")


def lines(series: Mapping[str, Points], ticks: Mapping[float, str], label: str) -> Markup:
    xs, ys = zip(*(point for points in series.values() for point in points), strict=True)
    x, y = _Axis(min(xs), max(xs), 56, 430), _Axis(min(0, *ys), max(ys), 150, 12)
    parts = [
        [
            tag("path", d=f"M50 {y(level)}H440", class_="grid"),
            tag("text", f"{level:.3g}", x=44, y=y(level) + 4, text_anchor="end"),
        ]
        for level in (y.low, (y.low + y.high) / 2, y.high)
    ]
    parts.append(
        [tag("text", name, x=x(at), y=168, text_anchor="middle") for at, name in ticks.items()]
    )
    keys = []
    for index, (name, points) in enumerate(series.items()):
        colour, path = f"series s{index % 4}", " ".join(f"{x(a)},{y(b)}" for a, b in points)
        dots = [
            tag("circle", tag("title", f"{name}: {b:.4g}"), cx=x(a), cy=y(b), r=3)
            for a, b in points
        ]
        parts.append(
            [
                tag(
                    "g",
                    tag("polyline", points=path),
                    dots if len(dots) < 25 else None,
                    class_=colour,
                )
            ]
        )
        keys.append(tag("span", name, class_=f"key s{index % 4}"))
    return tag("figure", _svg(470, 176, label, parts), tag("figcaption", label, keys))


def intervals(
    scores: Mapping[str, tuple[float, Sequence[float] | None]],
    bounds: Sequence[float],
    *,
    names: int = 170,
    colours: int = 5,
) -> Markup:
    """Draw a line for each score, on one scale, with a mark at each threshold.

    `names` is the width that is left for their names.
    """
    ends = [*bounds, *(end for value, span in scores.values() for end in span or [value])]
    x, height = _Axis(min(ends), max(ends), names + 8, names + 192), _LINE * len(scores) + 4
    parts = [
        tag("path", tag("title", f"threshold {b:g}"), d=f"M{x(b)} 0V{height}", class_="bound")
        for b in bounds
    ]
    for row, (name, (value, span)) in enumerate(scores.items()):
        (low, high), y = span or (value, value), 10 + _LINE * row
        marks = tag("path", d=f"M{x(low)} {y}H{x(high)}"), tag("circle", cx=x(value), cy=y, r=3)
        parts += (
            _label(name, names - 52, y + 4),
            tag("text", f"{value:.3g}", x=names, y=y + 4, text_anchor="end"),
            tag("g", marks, class_=f"series s{row % colours}"),
        )
    return _svg(names + 200, height, "Scores with their 95% intervals", parts)


def matrix(counts: Mapping[str, Sequence[int]]) -> Markup:
    """Draw a confusion matrix, whose last column is for every other answer."""
    left, cell, columns = 150, 22, [*map(str, range(1, len(counts) + 1)), "else"]
    parts: list[object] = [
        tag("text", name, x=left + cell * at + cell // 2, y=12, text_anchor="middle")
        for at, name in enumerate(columns)
    ]
    given = [*counts, "something else"]
    for row, (name, cells) in enumerate(counts.items()):
        y = _LINE + cell * row
        parts.append(_label(f"{row + 1} {name}", left - 4, y + 15))
        for at, rows in enumerate(cells):
            x, shade = left + cell * at, round(0.12 + 0.5 * rows / sum(cells), 2)
            box = tag(
                "rect", x=x + 1, y=y + 1, width=cell - 2, height=cell - 2, rx=3, opacity=shade
            )
            number = tag("text", rows or None, x=x + cell // 2, y=y + 15, text_anchor="middle")
            tone = "" if not rows else "good" if at == row else "bad"
            title = tag("title", f"{name} as {given[at]}: {rows:,}")
            parts.append(tag("g", title, box, number, class_=f"cell {tone}"))
    width, height = left + cell * len(columns) + 4, _LINE + cell * len(counts)
    return _svg(width, height, "The confusion matrix", parts)


def _label(name: str, width: int, y: int) -> Markup:
    most = int(width / _LETTER)
    shown = name if len(name) <= most else f"{name[: most - 1]}…"
    return tag("text", tag("title", name), shown, x=0, y=y)


def _link(source: tuple[int, int], target: tuple[int, int]) -> Markup:
    x1, y1, x2, y2 = (
        source[0] + _BOX[0],
        source[1] + _BOX[1] // 2,
        target[0],
        target[1] + _BOX[1] // 2,
    )
    return tag("path", d=f"M{x1} {y1}C{x1 + 24} {y1} {x2 - 24} {y2} {x2} {y2}", class_="link")


def _box(address: Address, corner: tuple[int, int], state: str, tone: str) -> Markup:
    x, y = corner
    kind, name = address.kind, address.short
    return tag(
        "a",
        tag("title", address),
        tag("rect", x=x, y=y, width=_BOX[0], height=_BOX[1], rx=6),
        tag(
            "text", name if len(name) <= 19 else name[:18] + "…", x=x + 10, y=y + 18, class_="name"
        ),
        tag("text", f"{kind} · ", tag("tspan", state), x=x + 10, y=y + 35),
        href=f"#{address}",
        class_=f"box {tone}",
    )


def _svg(width: int, height: int, label: str, *parts: object) -> Markup:
    return tag(
        "svg", *parts, viewBox=f"0 0 {width} {height}", width=width, role="img", aria_label=label
    )
