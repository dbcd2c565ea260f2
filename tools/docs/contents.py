"""Which page of the site holds which file of the repository."""

import re
import tomllib
from dataclasses import dataclass
from pathlib import Path

CONTENTS = tomllib.loads(Path(__file__).with_name("contents.toml").read_text("utf-8"))
MANUAL = {"tutorials": "Tutorials", "guides": "Guides", "methods": "Methods", "reference": "Reference"}
INTERNALS = "How it works"


@dataclass(frozen=True)
class Page:
    """A page made of `files`. In a chapter each is a section; otherwise the one file is the page."""

    name: str  # its path in the site, without a suffix
    place: tuple[str, ...]  # the sections of the sidebar that hold it, the outermost first
    files: tuple[Path, ...]
    chapter: Path | None = None  # the README of a chapter's folder


def slug(heading: str) -> str:
    """The anchor that GitHub gives a heading."""
    return re.sub(r"[^\w\- ]", "", heading.strip().lower()).replace(" ", "-")


def stem(path: Path) -> str:
    """A file's name without its number and suffix."""
    return re.sub(r"^\d+_", "", path.stem)


def import_order(root: Path) -> list[str]:
    """The layers and the folders inside them, such as "text/io", from the bottom up, as import-linter holds them."""
    settings = tomllib.loads((root / "pyproject.toml").read_text("utf-8"))
    order = []
    for contract in settings["tool"]["importlinter"]["contracts"]:
        for container in contract.get("containers", []):
            parent = container.split(".")[1:]
            for level in reversed(contract["layers"]):
                names = [name.strip("()") for name in level.split(" | ")]  # brackets mark a folder that may be empty
                order += ["/".join([*parent, name]) for name in names]
    return order


def title_of(folder: Path) -> str:
    """The title of a folder's README."""
    first_line = (folder / "README.md").read_text("utf-8").partition("\n")[0]
    return first_line.removeprefix("# ")


def chapters(root: Path) -> list[Page]:
    """A page for each folder of source notebooks: a layer's own notebooks first, and then its folders."""
    notebooks = root / "nbs"
    order = import_order(root)
    folders = {readme.parent.relative_to(notebooks) for readme in notebooks.glob("*/**/README.md")}
    folders = {folder for folder in folders if folder.parts[0] not in MANUAL}

    def position(folder: Path) -> list[tuple[int, str]]:
        steps = [step.as_posix() for step in [*reversed(folder.parents[:-1]), folder]]
        return [(order.index(step) if step in order else len(order), step) for step in steps]

    found = []
    for folder in sorted(folders, key=position):
        layer, *below = folder.parts
        files = tuple(sorted((notebooks / folder).glob("*.ipynb")))
        if files:
            name = f"{layer}/{'-'.join(below) or layer}"
            place = (INTERNALS, title_of(notebooks / layer))
            found.append(Page(name, place, files, notebooks / folder / "README.md"))
    return found


def manual(root: Path, folder: str) -> list[Page]:
    """A page for each notebook in a folder of the manual: those that contents.toml names, and then the others."""
    files = sorted((root / "nbs" / folder).glob("*.ipynb"))
    order = [*CONTENTS.get(folder, []), *map(stem, files)]
    files.sort(key=lambda path: order.index(stem(path)))
    return [Page(f"{folder}/{stem(path)}", (MANUAL[folder],), (path,)) for path in files]


def pages(root: Path) -> list[Page]:
    """Every page but those of the API, in reading order. Each notebook below `root` is in exactly one."""
    notebooks = root / "nbs"
    loose = sorted(notebooks.glob("[0-9]*.ipynb"))
    return [
        Page("index", (), (notebooks / "index.ipynb",)),
        *(page for folder in MANUAL for page in manual(root, folder)),
        Page("contributing", (INTERNALS,), (root / "CONTRIBUTING.md",)),
        *chapters(root),
        *(Page(f"core/{stem(path)}", (INTERNALS,), (path,)) for path in loose),
    ]


def addresses(site: list[Page]) -> dict[Path, tuple[str, str]]:
    """For each file, its page and the anchor of its section, which is empty where it is the whole page."""
    found = {}
    for page in site:
        if page.chapter:
            found[page.chapter] = (page.name, "")
        for path in page.files:
            found[path] = (page.name, stem(path) if page.chapter else "")
    return found
