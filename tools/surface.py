"""The promised surface of the package and of the command, as the lines of tests/promises/api.txt.

    python -m tools.surface    add to that file what is new in the code. It refuses to drop or change a promise.

Every name of `mypkg.__all__`, every option and every flag is promised. A method or an attribute is promised once it is
in the file: write its line, such as `Corpus.count`, and run this to fill in the rest. tests/promises/released/
keeps the file as each earlier release had it.
"""

import dataclasses
import dis
import enum
import functools
import inspect
import pkgutil
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer

import mypkg
from mypkg.cli.main import app
from mypkg.views.inspect import VIEWS

FILE = Path(__file__).resolve().parent.parent / "tests" / "promises" / "api.txt"
HEADER = (
    "# What every later release keeps. See tools/surface.py, which adds to it. No line may be changed or removed.\n"
)

# Users get these from functions, so their constructors are ours to change.
MADE_FOR_YOU = ("Corpus", "Origin", "Run", "Study", "TokenStore", "Tokenizer", "Windows")

# What calls return goes by the call. The names and homes of these classes may change.
RESULTS = {
    "corpus.report(...)": "text.engine.reports:Report",
    "corpus.report(...).repeats[stage][i]": "text.engine.drops:Repeat",
    "corpus.explain(...)": "text.engine.explain:Explanation",
    "corpus.drops(...)[i]": "text.engine.drops:Decision",
    "corpus.drops(...)[i].cuts[j]": "text.engine.drops:Cut",
    "corpus.edits(...)[i].edit": "text.engine.drops:Edit",
    "corpus.write(...)": "text.engine.drops:Tally",
    "train_classifier(...)": "text.scorers.ngram_classifier:NgramClassifier",
    "load_classifier(...)": "text.scorers.classifier:Classifier",
    "store.find(...)": "tokens.store.matches:Matches",
    "store.document(...)": "tokens.store.documents:StoredDocument",
    "store.check(...)": "tokens.store.check:Findings",
    "store.check(...).faults[i]": "tokens.store.check:Fault",
    "store.check(...).leak": "tokens.store.leaks:Leak",
    "export(...)": "feed.export.export:Export",
    "fim_hdf5(...)": "feed.export.fim_hdf5:FimFiles",
    "batches.audit(...)": "feed.audit:Audit",
    "batches.audit(...).sources[name]": "feed.audit:SourceUse",
    "batches.audit(...).variants[name]": "feed.audit:VariantUse",
    "batches.find(...)": "feed.search.feedings:Feedings",
    "batches.attribute(...)": "feed.search.attribution:Attribution",
    "batches.attribute(...).spans[i]": "feed.search.attribution:CopiedSpan",
    "evaluate(...)": "training.evaluation.evaluate:Evaluation",
    "read_task(...)": "runs.tasks.task:Task",
    "read_task(...).items[i]": "runs.tasks.task:Item",
    "read_task(...).items[i].options[j]": "runs.tasks.task:Option",
    "run.tasks[name]": "runs.tasks.results:TaskResult",
    "run.at(...)": "runs.starts:Start",
    "run.parent": "runs.run:Parent",
    "explain_step(...)": "training.evaluation.explain:StepLosses",
    "study.verdict(...)": "runs.verdicts:Verdict",
    "fit_mix(...)": "runs.mix_fit:MixFit",
    "search_mix(...)": "runs.search:MixSearch",
}


def owner(label: str) -> Any:
    """The public object, or the class of the result, that `label` stands for."""
    return pkgutil.resolve_name(f"mypkg.{RESULTS[label]}") if label in RESULTS else getattr(mypkg, label)


@functools.cache
def pinned(file: Path = FILE) -> dict[str, list[str]]:
    """The promises of `file`, as each entry with its parameters in order."""
    entries: dict[str, list[str]] = {}
    for line in file.read_text("utf-8").splitlines():
        if line.startswith("    "):
            entries[next(reversed(entries))].append(line.strip())
        elif line and not line.startswith("#"):
            entries[line] = []
    return entries


def promised(label: str) -> list[str]:
    """The names of the promised methods and attributes of `label`."""
    matches = map(re.compile(rf"{re.escape(label)}\.(\w+)(\(\))?").fullmatch, pinned())
    return list(dict.fromkeys(match[1] for match in matches if match))


def public_parameters(function: Any) -> list[inspect.Parameter]:
    """The parameters that a user may pass to `function`."""
    parameters = inspect.signature(function).parameters.values()
    return [each for each in parameters if each.name != "self" and not each.name.startswith("_")]


def _parameters(function: Any) -> list[str]:
    fields = dataclasses.fields(function) if dataclasses.is_dataclass(function) else ()
    made_anew = {field.name for field in fields if field.default_factory is not dataclasses.MISSING}
    lines = []
    for each in public_parameters(function):
        marks = {each.KEYWORD_ONLY: "*, ", each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}
        line = marks.get(each.kind, "") + each.name
        if each.name in made_anew:
            line += "=<factory>"
        elif each.default is not each.empty:
            line += f"={each.default!r}"
        lines.append(line)
    return lines


def _has_attribute(cls: type, name: str) -> bool:
    """Whether instances of `cls` have `name`: from the class, as a field, or because a constructor sets it."""
    if hasattr(cls, name) or name in getattr(cls, "__dataclass_fields__", ()) or name in cls.__annotations__:
        return True
    inits = filter(inspect.isfunction, (vars(base).get("__init__") for base in cls.__mro__))
    return any((s.opname, s.argval) == ("STORE_ATTR", name) for init in inits for s in dis.get_instructions(init))


def _entries(label: str) -> Iterator[tuple[str, list[str]]]:
    value = owner(label)
    if label in RESULTS or label in MADE_FOR_YOU or inspect.isabstract(value):
        yield label, []
    elif inspect.isclass(value) and issubclass(value, BaseException | enum.Enum):
        yield f"{label}, a kind of {value.__base__.__name__}", []
    else:
        yield f"{label}()", _parameters(value)
    for name in promised(label):
        if inspect.isroutine(member := getattr(value, name, None)) and callable(member):
            yield f"{label}.{name}()", _parameters(member)
        elif _has_attribute(value, name):
            yield f"{label}.{name}", []


def _flag(option: Any) -> str:
    names = " ".join(option.opts + option.secondary_opts) if option.param_type_name == "option" else option.name.upper()
    default = option.default.as_posix() if isinstance(option.default, Path) else option.default
    repeats = "..." * (option.multiple or option.nargs == -1)
    return names + repeats + ("" if option.required else f"={default!r}")


def current() -> dict[str, list[str]]:
    """What `pinned` would give if the file were written now."""
    entries = {entry: lines for label in [*mypkg.__all__, *RESULTS] for entry, lines in _entries(label)}
    for kind, name in VIEWS.items():
        view = pkgutil.resolve_name(name)
        entries[f"inspect({kind})"] = [f"{line.partition('=')[0]}=..." for line in _parameters(view.__init__)[1:]]
    group: Any = typer.main.get_command(app)
    for name, command in [("", group), *group.commands.items()]:
        entries[f"workbench {name}".strip()] = list(map(_flag, command.params))
    return entries


def broken(old: dict[str, list[str]], new: dict[str, list[str]]) -> Iterator[str]:
    """Each way in which a program that was written for `old` could fail, or do something else, under `new`."""

    def placed(lines: list[str]) -> list[str]:
        return [line for line in lines if not line.startswith(("*, ", "**", "-"))]

    for entry, lines in old.items():
        if entry not in new:
            yield f"{entry} is gone"
            continue
        yield from (f"{entry}: `{line}` is gone or has changed" for line in lines if line not in new[entry])
        added = (line for line in new[entry] if line not in lines)
        yield from (f"{entry}: the new `{line}` has no default" for line in added if not re.search(r"=|^\*+\w", line))
        if set(lines) <= set(new[entry]) and placed(new[entry])[: len(placed(lines))] != placed(lines):
            yield f"{entry}: its arguments have moved"


def text(entries: dict[str, list[str]]) -> str:
    """The file for these entries."""
    return HEADER + "".join(f"{entry}\n" + "".join(f"    {line}\n" for line in entries[entry]) for entry in entries)


def main() -> None:
    now = current()
    old = {entry: lines for entry, lines in pinned().items() if entry in now or f"{entry}()" not in now or lines}
    if faults := list(broken(old, now)):
        sys.exit("\n".join(["These promises would be broken:", *faults]))
    FILE.write_text(text(now), "utf-8", newline="\n")


if __name__ == "__main__":
    main()
