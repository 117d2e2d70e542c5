"""Answers that are JSON: their type, their fields, and whether a schema allows them."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from math import isfinite
from typing import Any, NoReturn

from soupctl_crds.diagnostics import Location, SoupError
from soupctl_reconcilers.grading.patterns import is_found
from soupctl_reconcilers.grading.words import composed

_PATTERNED = "patternProperties"


def json_type(answer: str) -> type | None:
    """Return None unless all of it is JSON: a Markdown fence or a NaN breaks whatever reads it."""
    try:
        found = type(json.loads(answer, parse_constant=_not_json))
    except (ValueError, RecursionError):
        return None
    return float if found is int else found


def is_json(answer: str) -> bool:
    return json_type(answer) is not None


def canonical(value: Any) -> str:
    """Spell a value so that the order of keys, 2 against 2.0, and Unicode form do not count."""

    def number(text: str) -> float:
        return int(float(text)) if float(text).is_integer() else float(text)

    plain = json.loads(composed(json.dumps(value, ensure_ascii=False)), parse_float=number)
    return json.dumps(plain, sort_keys=True)


def fields(answer: str) -> dict[tuple[str, ...], str]:
    """Return each value of an object by its path, with a list as one value. Other text has none."""
    found: dict[tuple[str, ...], str] = {}
    pending: list[tuple[tuple[str, ...], Any]] = []
    if json_type(answer) is dict:
        pending.append(((), json.loads(answer)))
    for path, value in pending:
        if isinstance(value, dict) and value:
            pending += (((*path, composed(key)), each) for key, each in value.items())
        else:
            found[path] = canonical(value)
    return found


def schema_test(text: str, path: str) -> Callable[[str], bool]:
    """Return a test of whether an answer is JSON that the schema allows. It fetches no `$ref`."""
    from jsonschema import ValidationError, validators
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    def pattern(_: object, wanted: str, instance: object, __: object) -> Iterator[ValidationError]:
        if isinstance(instance, str) and not is_found(wanted, instance):
            yield ValidationError("it does not match")

    def multiple_of(_: object, step: float, instance: Any, __: object) -> Iterator[ValidationError]:
        if type(instance) in (int, float) and not _is_multiple(instance, step):
            yield ValidationError("it is no multiple")

    schema, dialect = _read_schema(text, path)
    keywords = {"pattern": pattern, "multipleOf": multiple_of}
    extended = validators.extend(dialect, keywords)  # type: ignore[no-untyped-call]
    validator = extended(schema, registry=Registry(), format_checker=dialect.FORMAT_CHECKER)
    has_patterned_keys = _PATTERNED in text

    def conforms(answer: str) -> bool:
        try:
            if not is_json(answer):
                return False
            value = _read(answer)
            own = _for_keys(schema, _keys(value)) if has_patterned_keys else schema
            return bool(validator.evolve(schema=own).is_valid(value))
        except RecursionError:
            return False
        except Unresolvable as error:
            message = f"the schema refers to `{error.ref}`, which is not in it"
            raise SoupError(message, "put that under `$defs`", location=Location(path)) from None

    return conforms


def _keys(value: Any) -> set[str]:
    if isinstance(value, dict):
        return set(value).union(*map(_keys, value.values()))
    return set().union(*map(_keys, value)) if isinstance(value, list) else set()


def _for_keys(schema: Any, keys: set[str], holder: str = "") -> Any:
    """Return the schema with each pattern for keys spelt out as those of these keys that it finds.

    Three of jsonschema's keywords run such patterns, and none with a time limit.
    """
    if isinstance(schema, list):
        return [_for_keys(each, keys) for each in schema]
    if not isinstance(schema, dict):
        return schema
    found = {key: _for_keys(each, keys, key) for key, each in schema.items()}
    if holder != "properties" and isinstance(patterned := found.get(_PATTERNED), dict):
        found[_PATTERNED] = {
            f"(?#{at}){_any_of(key for key in keys if is_found(pattern, key))}": each
            for at, (pattern, each) in enumerate(patterned.items())
        }
    return found


def _any_of(texts: Iterable[str]) -> str:
    return rf"\A(?:{'|'.join(['(?!)', *map(re.escape, texts)])})\Z"


def _read_schema(text: str, path: str) -> tuple[Any, Any]:
    from jsonschema import Draft202012Validator, SchemaError, validators

    try:
        schema = _read(text)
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
    if isinstance(
        schema, dict
    ):  # Past a `$ref` to the root, it would bring the stock keywords back.
        schema.pop("$schema", None)
    return schema, dialect


def _read(text: str) -> Any:
    return json.loads(composed(json.dumps(json.loads(text), ensure_ascii=False)))


def _is_multiple(number: float, step: float) -> bool:
    """Divide the decimals as they were written: in binary, 19.99 is no multiple of 0.01."""
    is_finite = all(isinstance(each, int) or isfinite(each) for each in (number, step))
    return is_finite and not Fraction(str(number)) % Fraction(str(step))


def _not_json(constant: str) -> NoReturn:
    raise ValueError(constant)
