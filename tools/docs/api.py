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

from . import blocks, examples, signatures
from .contents import CONTENTS, stem
from .pages import Writer, front_matter, opening

OPTION = r"(?m)^([a-z_]\w*(?:, \w+)*): "
TYPES_PAGE = "api/types"
TYPES_TITLE = "Types in signatures"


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


def own_docstring(value: object) -> str:
    """The docstring that this package gives `value` or what it overrides, and never one that Python supplies."""
    text = inspect.getdoc(value) or ""
    if dataclasses.is_dataclass(value) and text.startswith(f"{value.__name__}("):
        return ""
    inherited = getattr(type, getattr(value, "__name__", ""), None)
    return "" if inspect.isroutine(inherited) and text == inherited.__doc__ else text


def docstring(value: object) -> str:
    """A docstring as Markdown. Its markup is code spans, lists, indented blocks and lines of "name: meaning"."""

    def escaped(text: str) -> str:
        if text.startswith("Args:\n"):
            text = textwrap.dedent(text.removeprefix("Args:\n"))
        if re.match(OPTION, text):
            text = re.sub(OPTION, r"- `\1`: ", text)
        return re.sub(r"(`[^`]*`)|([<*_$@\[\\^~])", lambda found: found[1] or f"\\{found[2]}", text)

    paragraphs = own_docstring(value).split("\n\n")
    return "\n\n".join(text if text.startswith("    ") else escaped(text) for text in paragraphs)


def members(label: str) -> dict[str, Any]:
    """The promised methods and properties of a class. A field is none, even if it hides an inherited method."""
    owner = surface.owner(label)
    kinds = (property, functools.cached_property, classmethod, staticmethod)
    fields = inspect.get_annotations(owner)
    found = {name: inspect.getattr_static(owner, name, None) for name in surface.promised(label) if name not in fields}
    return {name: value for name, value in found.items() if inspect.isfunction(value) or isinstance(value, kinds)}


def attributes(label: str) -> list[str]:
    """The other promised members of a class."""
    methods = members(label)
    return [name for name in surface.promised(label) if name not in methods]


def anchor(label: str) -> str:
    """A public name as it is, and a result's label without its brackets."""
    return re.sub(r"\W+", "-", f"{label} result") if label in surface.RESULTS else label


@functools.cache
def entries() -> dict[str, str]:
    """The address in the site of each public name and result."""
    return {label: f"api/{page}.html#{anchor(label)}" for page, labels in groups().items() for label in labels}


@functools.cache
def type_addresses() -> dict[str, str]:
    """The address in the site of each type that a signature may name."""
    found = {name: f"{TYPES_PAGE}.html#{name}" for name in signatures.EXPLAINED}
    for label, address in entries().items():
        if inspect.isclass(value := surface.owner(label)):
            found[value.__name__] = address
    return found


def searches() -> dict[str, str]:
    """The address that the search must find for each public name, with and without `wb.`, and for other queries."""
    names = {prefix + name: entries()[name] for name in mypkg.__all__ for prefix in ("", "wb.")}
    return names | CONTENTS["searches"]


def linked(writer: Writer, usage: str) -> str:
    """A signature in which each of our types is a link. A type that nothing explains stops the build."""
    names = signatures.types_in(usage)
    if unknown := [name for name in names if name not in type_addresses()]:
        raise SystemExit(f"Explain {', '.join(unknown)} in tools/docs/types.toml. It is named by:\n{usage}")
    links = {name: writer.relative(type_addresses()[name]) for name in names}
    return writer.held.hold(blocks.code(usage, kind="signature", links=links))


def instance(label: str) -> str:
    """How a signature writes an object of this class: `batches` for `Batches`, and a result as its call."""
    return label if label in surface.RESULTS else re.sub(r"(?<=[a-z\d])(?=[A-Z])", "_", label).lower()


def member(writer: Writer, label: str, name: str, value: Any) -> str:
    bound = getattr(surface.owner(label), name)
    getter = getattr(value, "fget", None) or getattr(value, "func", None)
    if getter:
        usage = signatures.of_property(f"{label}.{name}", getter)
    elif name in signatures.OPERATORS:
        usage = signatures.of_operator(instance(label), name, bound)
    else:
        usage = signatures.of_call(f"{label}.{name}", bound)
    body = linked(writer, usage) + "\n" + docstring(bound)
    return f'::: {{id="{anchor(label)}.{name}" .doc-member data-title="{label}.{name}"}}\n{body}\n\n:::'


def usage(name: str, value: Any) -> str:
    """The signature of a function or constructor; for an enumeration its values, and for an exception its base."""
    if inspect.isclass(value) and issubclass(value, enum.Enum):
        return "\n".join(f"wb.{name}.{each.name}" for each in value)
    if inspect.isclass(value) and issubclass(value, BaseException):
        return f"class {name}({', '.join(base.__name__ for base in value.__bases__)})"
    return signatures.of_call(f"wb.{name}", value)


def notebook_of(root: Path, name: str) -> Path:
    *folders, module = home(name).split(".")
    return next(path for path in root.joinpath("nbs", *folders).glob("*.ipynb") if stem(path) == module)


def further_reading(writer: Writer, label: str) -> str:
    """The links from an entry to the manual and, apart, to its source."""
    section = examples.section_for(writer.root, label, home(label))
    notebook = notebook_of(writer.root, label)
    example = f"Explained with examples in [{section.title}]({writer.address(section.path, section.heading)})."
    source = f"Source code: [{opening(notebook)[0]}]({writer.address(notebook)})."
    return f"::: {{.doc-byline .doc-links}}\n{example} {source}\n:::"


def entry(writer: Writer, label: str) -> Iterator[str]:
    value = surface.owner(label)
    is_result = label in surface.RESULTS
    if is_result:
        yield f'## Result: `{label}` {{id="{anchor(label)}" data-title="{value.__name__}, the result of {label}"}}'
        yield f"::: doc-byline\nSignatures call it `{value.__name__}`.\n:::"
    else:
        yield f'## `{label}` {{id="{label}" data-title="wb.{label}"}}'
    if not is_result and label not in surface.MADE_FOR_YOU:
        yield linked(writer, usage(label, value))
    yield docstring(value)
    if inspect.isclass(value) and (found := attributes(label)):
        yield "Attributes: " + ", ".join(f"`{each}`" for each in found) + "."
    yield further_reading(writer, label)
    if inspect.isclass(value) and (methods := members(label)):
        named = [name for name in methods if name not in signatures.OPERATORS]
        if len(named) > 2:
            links = ", ".join(f"[`{name}`](#{anchor(label)}.{name})" for name in named)
            yield f"::: {{.doc-byline .doc-links}}\nMembers: {links}.\n:::"
        yield from (member(writer, label, name, each) for name, each in methods.items())


def markdown(writer: Writer, title: str, labels: list[str]) -> Iterator[str]:
    yield front_matter(title, subtitle="After `import mypkg as wb`.")
    for label in labels:
        yield from entry(writer, label)


def types_markdown(writer: Writer) -> Iterator[str]:
    """The page of the types that are no public names. In its text, `wb.NAME` becomes a link to that entry."""

    def link(found: re.Match[str]) -> str:
        return f"[{found[0]}]({writer.relative(entries()[found[1]])})"

    yield front_matter(TYPES_TITLE, subtitle="What to pass, or expect, where a signature has one of these names.")
    for name, meaning in sorted(signatures.EXPLAINED.items()):
        yield f'::: {{id="{name}" .doc-type data-title="{name}"}}\n`{name}`\n'
        yield re.sub(r"`wb\.(\w+)[^`]*`", link, meaning) + "\n\n:::"
