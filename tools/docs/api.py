"""The API pages, read from the code: each public name and result with its signature, docstring and promised members."""

import dataclasses
import enum
import functools
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import mypkg
from tools import surface

from . import blocks
from .contents import CONTENTS, stem
from .pages import Writer, front_matter, opening

WIDTH = 100
OPTION = r"(?m)^([a-z_]\w*(?:, \w+)*): "


def home(name: str) -> str:
    """The module that defines a public name or a result, without the package."""
    return surface.owner(name).__module__.removeprefix("mypkg.")


def groups() -> dict[str, list[str]]:
    """The public names of each API page, in the order of its modules in contents.toml, and then its results."""
    prefixes = {prefix: page for page, group in CONTENTS["api"].items() for prefix in group["modules"]}
    names: dict[str, list[str]] = {page: [] for page in CONTENTS["api"]}
    for labels in (mypkg.__all__, surface.RESULTS):
        nearest = {name: max(filter(home(name).startswith, prefixes), key=len) for name in labels}
        for prefix, page in prefixes.items():
            names[page] += [name for name in nearest if nearest[name] == prefix]
    return names


class _Verbatim(str):
    __repr__ = str.__str__


def _annotation(value: object) -> object:
    """An annotation as it was written. Named tuples wrap theirs in a forward reference."""
    value = getattr(value, "__forward_arg__", value)
    return _Verbatim(value) if isinstance(value, str) else value


def _default(value: Any) -> object:
    return _Verbatim(value.__name__) if inspect.isroutine(value) else value


def signature(name: str, value: Any) -> str:
    """How to call `value`, on several lines if one is too long. Private parameters and `self` are left out."""
    found = inspect.signature(value)
    parameters = [
        each.replace(annotation=_annotation(each.annotation), default=_default(each.default))
        for each in found.parameters.values()
        if each.name not in ("self", "cls") and not each.name.startswith("_")
    ]
    unsaid = inspect.isclass(value) or found.return_annotation is found.empty
    returns = "" if unsaid else f" -> {inspect.formatannotation(_annotation(found.return_annotation))}"
    words = list(map(str, parameters))
    kinds = [each.kind for each in parameters]
    if inspect.Parameter.KEYWORD_ONLY in kinds and inspect.Parameter.VAR_POSITIONAL not in kinds:
        words.insert(kinds.index(inspect.Parameter.KEYWORD_ONLY), "*")
    line = f"{name}({', '.join(words)}){returns}"
    return line if len(line) <= WIDTH else "\n".join([f"{name}(", *(f"    {word}," for word in words), f"){returns}"])


def docstring(value: object) -> str:
    """A docstring as Markdown. Its markup is code spans, lists, indented blocks and lines of "name: meaning"."""

    def escaped(text: str) -> str:
        if text.startswith("Args:\n"):
            text = textwrap.dedent(text.removeprefix("Args:\n"))
        if re.match(OPTION, text):
            text = re.sub(OPTION, r"- `\1`: ", text)
        return re.sub(r"(`[^`]*`)|([<*_$@\[\\^~])", lambda found: found[1] or f"\\{found[2]}", text)

    paragraphs = (inspect.getdoc(value) or "").split("\n\n")
    return "\n\n".join(text if text.startswith("    ") else escaped(text) for text in paragraphs)


def members(label: str) -> dict[str, Any]:
    """The promised methods and properties of a class."""
    owner, kinds = surface.owner(label), (property, functools.cached_property, classmethod, staticmethod)
    found = {name: inspect.getattr_static(owner, name, None) for name in surface.promised(label)}
    return {name: value for name, value in found.items() if inspect.isfunction(value) or isinstance(value, kinds)}


def attributes(label: str) -> list[str]:
    """The other promised members of a class."""
    methods = members(label)
    return [name for name in surface.promised(label) if name not in methods]


def anchor(label: str) -> str:
    """A public name as it is, and a result's label without its brackets."""
    return re.sub(r"\W+", "-", f"{label} result") if label in surface.RESULTS else label


def member(label: str, name: str, value: Any, held: blocks.Blocks) -> str:
    bound, getter = getattr(surface.owner(label), name), getattr(value, "fget", None) or getattr(value, "func", None)
    if getter:
        returns = getter.__annotations__.get("return")
        usage = f"{label}.{name}" + (f": {inspect.formatannotation(_annotation(returns))}" if returns else "")
    else:
        usage = signature(f"{label}.{name}", bound)
    body = held.hold(blocks.code(usage, kind="signature")) + "\n" + docstring(bound)
    return f'::: {{id="{anchor(label)}.{name}" .doc-member}}\n{body}\n\n:::'


def usage(name: str, value: Any) -> str:
    """The signature of a function or constructor; for an enumeration its values, and for an exception its base."""
    if inspect.isclass(value) and issubclass(value, enum.Enum):
        return "\n".join(f"wb.{name}.{each.name}" for each in value)
    if inspect.isclass(value) and issubclass(value, BaseException):
        return f"class {name}({', '.join(base.__name__ for base in value.__bases__)})"
    return signature(f"wb.{name}", value)


def notebook_of(root: Path, name: str) -> Path:
    *folders, module = home(name).split(".")
    return next(path for path in root.joinpath("nbs", *folders).glob("*.ipynb") if stem(path) == module)


def markdown(writer: Writer, title: str, names: list[str]) -> Iterator[str]:
    yield front_matter(title, subtitle="After `import mypkg as wb`.")
    for name in names:
        value, notebook, is_result = surface.owner(name), notebook_of(writer.root, name), name in surface.RESULTS
        yield f'## {"Result: " * is_result}`{name}` {{id="{anchor(name)}"}}'
        if not is_result and name not in surface.MADE_FOR_YOU:
            yield writer.held.hold(blocks.code(usage(name, value), kind="signature"))
        if not (dataclasses.is_dataclass(value) and value.__doc__.startswith(f"{value.__name__}(")):
            yield docstring(value)
        if inspect.isclass(value) and (found := attributes(name)):
            yield "Attributes: " + ", ".join(f"`{each}`" for each in found) + "."
        yield f"::: doc-byline\nExplained with examples in [{opening(notebook)[0]}]({writer.address(notebook)}).\n:::"
        if inspect.isclass(value) and (methods := members(name)):
            links = (f"[`{name * (not is_result)}.{each}`](#{anchor(name)}.{each})" for each in methods)
            yield "::: doc-byline\n" + ", ".join(links) + "\n:::"
            yield from (member(name, *each, writer.held) for each in methods.items())
