"""HTML in which everything is text unless it was built here."""

from collections.abc import Iterable
from html import escape


class Markup(str):
    pass


def tag(name: str, /, *children: object, **attributes: object) -> Markup:
    """`tag("td", text, class_="number")`. A child may be None, or a list of children."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(str(value))}"'
        for key, value in attributes.items()
    )
    return Markup(f"<{name}{written}>{_content(children)}</{name}>")


def table(heading: Iterable[str], rows: Iterable[Iterable[object]]) -> Markup:
    head = tag("tr", [tag("th", cell) for cell in heading])
    body = [tag("tr", [tag("td", cell) for cell in row]) for row in rows]
    return tag("div", tag("table", tag("thead", head), tag("tbody", body)), class_="scrolls")


def _content(child: object) -> str:
    if isinstance(child, list | tuple):
        return "".join(map(_content, child))
    if isinstance(child, Markup):
        return child
    return "" if child is None else escape(str(child))
