"""HTML in which everything is text unless it was built here."""

import re
from collections.abc import Iterable, Mapping
from html import escape
from importlib.resources import files

TONES = {
    **dict.fromkeys(("ready", "passed", "verified"), "good"),
    **dict.fromkeys(("pending", "waiting", "warned", "not checked"), "wary"),
    **dict.fromkeys(("drifted", "diverged", "failed", "blocked", "error", "withdrawn"), "bad"),
}
_HEAD = (
    '<!doctype html><html lang="en"><meta charset="utf-8">'
    '<meta name="viewport" content="width=device-width">'
    '<meta http-equiv="Content-Security-Policy" '
    """content="default-src 'none'; style-src 'unsafe-inline'">"""
)


class Markup(str):
    pass


def tag(name: str, /, *children: object, **attributes: object) -> Markup:
    """`tag("td", text, class_="number")`. A child may be None, or a list of children."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_text(value)}"'
        for key, value in attributes.items()
    )
    return Markup(f"<{name}{written}>{_content(children)}</{name}>")


def document(title: str, body: object) -> str:
    style = Markup(files(__package__).joinpath("page.css").read_text("utf-8"))
    return f"{_HEAD}{tag('title', title)}{tag('style', style)}{tag('main', body)}</html>\n"


def facts(known: Mapping[str, object]) -> Markup:
    """List those that have a value."""
    return tag("dl", [(tag("dt", name), tag("dd", fact)) for name, fact in known.items() if fact])


def table(heading: Iterable[str], rows: Iterable[Iterable[object]]) -> Markup:
    head = tag("tr", [tag("th", cell) for cell in heading])
    body = [tag("tr", [tag("td", cell) for cell in row]) for row in rows]
    return tag("div", tag("table", tag("thead", head), tag("tbody", body)), class_="scrolls")


def badge(state: str, text: str | None = None) -> Markup:
    return tag("span", text or state, class_=f"badge {TONES.get(state, '')}")


def _text(value: object) -> str:
    """A control character is shown, as it could command a terminal that prints the page."""
    return escape(re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda c: repr(c[0])[1:-1], str(value)))


def _content(child: object) -> str:
    if isinstance(child, list | tuple):
        return "".join(map(_content, child))
    if isinstance(child, Markup):
        return child
    return "" if child is None else _text(child)
