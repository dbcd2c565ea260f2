"""Signatures as a user would write the call, and the types that they name."""

import builtins
import collections.abc
import dataclasses
import inspect
import re
import tomllib
import typing
from pathlib import Path
from typing import Any

WIDTH = 100
EXPLAINED = tomllib.loads(Path(__file__).with_name("types.toml").read_text("utf-8"))
OPERATORS = {
    "__call__": "{instance}({parameters})",
    "__getitem__": "{instance}[{parameters}]",
    "__iter__": "iter({instance})",
    "__len__": "len({instance})",
}
PYTHONS_OWN = {*vars(builtins), *typing.__all__, *collections.abc.__all__, "Path"}
STRING = re.compile(r"'[^']*'|\"[^\"]*\"")
# A capitalised name that is not qualified by its library, as pd.DataFrame is, and that is not being called.
TYPE = re.compile(r"(?<![\w.])_*[A-Z]\w*(?![\w.(])")


class _Verbatim(str):
    __repr__ = str.__str__


def _annotation(value: object) -> object:
    """An annotation as it was written, but without the underscore that keeps a type out of its module's exports."""
    value = getattr(value, "__forward_arg__", value)  # as named tuples wrap theirs
    return _Verbatim(re.sub(r"\b_(?=[A-Z])", "", value)) if isinstance(value, str) else value


def _default(owner: Any, parameter: inspect.Parameter) -> object:
    """A parameter's default. That of a dataclass's field may have to be made first."""
    field = getattr(owner, "__dataclass_fields__", {}).get(parameter.name)
    if field and field.default_factory is not dataclasses.MISSING:
        return field.default_factory()
    return _Verbatim(parameter.default.__name__) if inspect.isroutine(parameter.default) else parameter.default


def _parameters(value: Any) -> list[str]:
    """Each parameter as it is declared, without `self` and the private ones."""
    parameters = [
        each.replace(annotation=_annotation(each.annotation), default=_default(value, each))
        for each in inspect.signature(value).parameters.values()
        if each.name not in ("self", "cls") and not each.name.startswith("_")
    ]
    words = list(map(str, parameters))
    kinds = [each.kind for each in parameters]
    if inspect.Parameter.KEYWORD_ONLY in kinds and inspect.Parameter.VAR_POSITIONAL not in kinds:
        words.insert(kinds.index(inspect.Parameter.KEYWORD_ONLY), "*")
    return words


def _returns(value: Any, mark: str = " -> ") -> str:
    returned = inspect.signature(value).return_annotation
    if inspect.isclass(value) or returned is inspect.Signature.empty:
        return ""
    return mark + inspect.formatannotation(_annotation(returned))


def of_call(name: str, value: Any) -> str:
    """How to call `value`, on several lines if one is too long."""
    words = _parameters(value)
    line = f"{name}({', '.join(words)}){_returns(value)}"
    if len(line) <= WIDTH:
        return line
    return "\n".join([f"{name}(", *(f"    {word}," for word in words), f"){_returns(value)}"])


def of_operator(instance: str, name: str, method: Any) -> str:
    """A special method as it is used: `len(batches)` for `__len__`."""
    return OPERATORS[name].format(instance=instance, parameters=", ".join(_parameters(method))) + _returns(method)


def of_property(name: str, getter: Any) -> str:
    return name + _returns(getter, ": ")


def types_in(signature: str) -> list[str]:
    """The types in a signature that a reader who knows Python may not know."""
    names = dict.fromkeys(TYPE.findall(STRING.sub("", signature)))
    return [name for name in names if name not in PYTHONS_OWN]
