"""The form of a model's answer, judged alike at the gate and in production."""

import json
import re
import unicodedata
from collections.abc import Callable, Iterator
from decimal import Decimal
from pathlib import Path
from typing import NoReturn

from soupctl_crds.diagnostics import Location, SoupError
from soupctl_reconcilers.grading.patterns import is_found

_UNSPACED = r"\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, kana and Han.
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+")
_SPACED_WORD = re.compile(rf"[^\W{_UNSPACED}\uac00-\ud7af]+")  # Korean joins particles to words.
_TERM = re.compile(rf"(?:-[$\u00a3\u20ac]?)?\.?(?:\d+[^\w\s])*\d[^\W{_UNSPACED}]*|{_WORD.pattern}")
_MARK = re.compile(
    rf"""(?P<minus> (?<![^\W_{_UNSPACED}])(?<!\)) [-\u2212\u2013] (?=[$\u00a3\u20ac]?\.?\d) )
    | (?P<thousands> (?<=\d) , (?=\d{{3}}(?!\d)) )
    | (?P<within> (?<=\d) [^\w\s] (?=\d) | (?<![\w.]) \. (?=\d) | (?<=\d[eE]) - (?=\d) )
    | [^\w\s] | _""",
    re.VERBOSE,
)
_NUMBER = re.compile(
    r"""(?: (?<![\w)]) (?P<minus>[-\u2212\u2013]) [$\u00a3\u20ac]? )?     # not the dash in 3-4
    (?P<digits> (?: (?:\d{1,3}(?:,\d{3})+(?!\d)|\d+) (?:\.\d+)? | (?<![\w.])\.\d+ )
                (?:[eE][-+]?\d{1,3}(?!\d))? )
    (?: /(?P<over>[1-9]\d*) )?""",
    re.VERBOSE | re.ASCII,
)


def words(text: str) -> list[str]:
    """In lower case. In a script that has no spaces, each character counts as one."""
    return _WORD.findall(text.casefold())


def terms(text: str) -> list[str]:
    """The same, with each number whole: its sign and its decimal point are part of it."""
    return _TERM.findall(text.casefold())


def without_punctuation(text: str, replacement: str = "") -> str:
    """Signs and what parts a number's digits stay, since they change what it means."""

    def replaced(found: re.Match[str]) -> str:
        if found["minus"]:
            return "-"
        if found["thousands"]:
            return ""
        is_punctuation = unicodedata.category(found[0]).startswith("P")
        return replacement if is_punctuation and not found["within"] else found[0]

    return _MARK.sub(replaced, text)


def contains(text: str, wanted: str) -> bool:
    """Whether it is there, and neither begins nor ends inside a word or a number."""
    spans = (found.span() for unit in (_SPACED_WORD, _NUMBER) for found in unit.finditer(text))
    inside = {place for start, end in spans for place in range(start + 1, end)}
    starts = (found.start() for found in re.finditer(f"(?={re.escape(wanted)})", text))
    return any(start not in inside and start + len(wanted) not in inside for start in starts)


def final_number(text: str) -> Decimal | None:
    if not (found := list(_NUMBER.finditer(text))):
        return None
    last = found[-1]
    number = Decimal(last["digits"].replace(",", "")) / Decimal(last["over"] or 1)
    return -number if last["minus"] else number


def is_json(answer: str) -> bool:
    """Strictly so: a Markdown fence or a NaN would break whatever reads the answer."""
    try:
        json.loads(answer, parse_constant=_not_json)
    except (ValueError, RecursionError):
        return False
    return True


def read_text(root: Path, path: str) -> str:
    """A workspace file, the same whatever its line ends."""
    if not (root / path).is_file():
        raise SoupError(f"there is no file {path}", "paths start from the folder with manifests/")
    try:
        return (root / path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise SoupError(f"{path} is not UTF-8", "save it as that") from None


def schema_test(text: str, path: str) -> Callable[[str], bool]:
    """Whether an answer is JSON that the schema allows. No `$ref` is ever fetched."""
    from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    try:
        schema = json.loads(text)
        dialect = validators.validator_for(schema, Draft202012Validator)
        dialect.check_schema(schema)
    except json.JSONDecodeError as error:
        where = Location(path, error.lineno, error.colno)
        raise SoupError(f"this is not JSON: {error.msg}", "mend it", location=where) from None
    except (SchemaError, TypeError, AttributeError, RecursionError) as error:
        message = (
            f"this is not a JSON Schema: {getattr(error, 'message', 'it has the wrong shape')}"
        )
        raise SoupError(message, "mend it", location=Location(path)) from None

    def pattern(_: object, wanted: str, instance: object, __: object) -> Iterator[ValidationError]:
        if isinstance(instance, str) and not is_found(wanted, instance):
            yield ValidationError("it does not match")

    bounded = validators.extend(dialect, {"pattern": pattern})  # type: ignore[no-untyped-call]
    validator = bounded(schema, registry=Registry())

    def conforms(answer: str) -> bool:
        try:
            return is_json(answer) and bool(validator.is_valid(json.loads(answer)))
        except RecursionError:
            return False
        except Unresolvable as error:
            message = f"the schema refers to `{error.ref}`, which is not in it"
            raise SoupError(message, "put that under `$defs`", location=Location(path)) from None

    return conforms


def _not_json(constant: str) -> NoReturn:
    raise ValueError(constant)
