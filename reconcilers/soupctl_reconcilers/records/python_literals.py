"""Lists and objects as Python prints them, which is how pandas saves them in a table."""

import ast
import re
import warnings

# numpy puts no commas between items, and Python would run two strings together.
_ITEM = re.compile(
    r"""((?:'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+"|[\]})]|[\w.]++))(\s++(?=[^,:\]})]))?"""
)
_NAMES = {"nan": float("nan"), "inf": float("inf")}


def parse_python(text: str) -> object:
    """It runs nothing. Raises ValueError for all but data, and for an array printed with `...`."""
    source = _ITEM.sub(lambda item: item[1] + ("," if item[2] else ""), text.strip())
    try:
        with warnings.catch_warnings(action="ignore"):
            return _value(ast.parse(source, mode="eval").body)
    except (SyntaxError, MemoryError, RecursionError):
        raise ValueError from None


def _value(node: ast.expr | None) -> object:
    match node:
        case ast.Constant(value=str() | int() | float() | None as value):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
            return -number
        case ast.Name(id=name) if name in _NAMES:
            return _NAMES[name]
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_value(item) for item in items]
        case ast.Dict(keys=keys, values=values):
            return {str(_value(key)): _value(held) for key, held in zip(keys, values, strict=True)}
        case ast.Call(func=ast.Name(id="array") | ast.Attribute(ast.Name(id="np")), args=[inner]):
            return _value(inner)
    raise ValueError
