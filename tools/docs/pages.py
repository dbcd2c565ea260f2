"""Notebooks as Markdown for Quarto, from their saved outputs."""

import html
import json
import posixpath
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from . import blocks
from .contents import Page, slug, stem

FENCE = re.compile(r"^```(\w*)\n(.*?)\n```$", re.M | re.S)
HEADING = re.compile(r"^(#{1,5}) (.+)$", re.M)
PICTURE = re.compile(r"^!\[([^\]]*)\]\(([^)\s]+)\)$", re.M)
LINK = re.compile(r"(`+).+?\1|\[((?:[^\[\]`]|`[^`]*`)*)\]\(([^)\s]+)\)")  # a code span is matched, to be passed over
IMPORTS = re.compile(r"(?:import|from) .*(?:\n(?:import .*|from .*|    [\w ]+,|\)|))*")
DIRECTIVE = re.compile(r"^#\s*\|\s*(.*)\n?", re.M)
SOURCE_NOTE = """::: {{.doc-note .doc-links}}
This is source code, and its names may change. To use the package, see [the tour]({tour}) and [the API]({api}).
:::"""


def front_matter(title: str, **more: object) -> str:
    return f"---\n{json.dumps({'title': title, **more}, ensure_ascii=False)}\n---\n"


def cells_of(path: Path) -> list[dict[str, Any]]:
    """The cells of a notebook, each with its source as one string. A Markdown file is one cell."""
    text = path.read_text("utf-8")
    cells = json.loads(text)["cells"] if path.suffix == ".ipynb" else [{"cell_type": "markdown", "source": text}]
    return [cell | {"source": "".join(cell["source"])} for cell in cells]


def opening(path: Path) -> tuple[str, str, list[dict[str, Any]]]:
    """A file's title, the summary below it, and its cells without those two."""
    first, *rest = cells_of(path)
    found = re.match(r"# (.+)\n*((?:>.*\n?)*)", first["source"])
    if not found:
        raise SystemExit(f"{path} does not start with a title: make its first line '# Title'.")
    summary = " ".join(line.lstrip("> ") for line in found[2].splitlines())
    return found[1], summary, [first | {"source": first["source"][found.end() :]}, *rest]


@dataclass
class Writer:
    """Writes the Markdown of one page."""

    root: Path
    name: str
    addresses: dict[Path, tuple[str, str]]
    held: blocks.Blocks
    _anchors: Counter[str] = field(default_factory=Counter)

    def relative(self, name: str) -> str:
        return posixpath.relpath(name, posixpath.dirname(self.name) or ".")

    def address(self, path: Path, heading: str = "") -> str:
        """The link from this page to a file, or to a heading in it."""
        page, section = self.addresses[path]
        anchor = "-".join(filter(None, [section, slug(heading)]))
        return self.relative(f"{page}.html") + f"#{anchor}" * bool(anchor)

    def link(self, path: Path, found: re.Match[str]) -> str:
        """A link of the file at `path`, aimed at the site. One that leads nowhere is left for the link checker."""
        if found[1] or re.match(r"\w+:", found[3]):
            return found[0]
        name, _, heading = found[3].partition("#")
        target = (path.parent / name).resolve() if name else path
        target = self.root / "nbs/index.ipynb" if target == self.root / "README.md" else target
        if target in self.addresses:
            return f"[{found[2]}]({self.address(target, heading)})"
        return found[2] if target.exists() else found[0]

    def picture(self, path: Path, found: re.Match[str]) -> str:
        """A picture, and for the dark theme its twin `NAME-dark.png` if there is one."""
        file = (path.parent / found[2]).resolve()
        dark = file.with_stem(f"{file.stem}-dark")
        themes = {"doc-light": file, "doc-dark": dark} if dark.exists() else {"": file}
        sources = {
            theme: self.relative(each.relative_to(self.root / "nbs").as_posix()) for theme, each in themes.items()
        }
        image = '<img class="doc-picture {}" loading="lazy" alt="{}" src="{}">'
        images = "".join(image.format(theme, html.escape(found[1]), src) for theme, src in sources.items())
        return self.held.hold(f'<div class="doc-output">{images}</div>')

    def heading(self, path: Path, found: re.Match[str]) -> str:
        section = self.addresses[path][1]
        anchor = "-".join(filter(None, [section, slug(found[2])]))
        repeat, self._anchors[anchor] = self._anchors[anchor], self._anchors[anchor] + 1
        return f'\n{"#" * bool(section)}{found[1]} {found[2]} {{id="{anchor}{f"-{repeat}" * bool(repeat)}"}}\n'

    def prose(self, path: Path, text: str) -> str:
        text = FENCE.sub(lambda found: self.held.hold(blocks.code(found[2], found[1])), text)
        text = PICTURE.sub(lambda found: self.picture(path, found), text)
        text = HEADING.sub(lambda found: self.heading(path, found), text)
        return LINK.sub(lambda found: self.link(path, found), text)

    def cell(self, path: Path, cell: dict[str, Any]) -> str:
        """`#| hide` leaves a code cell out, and `#| echo: false` all but its outputs."""
        if cell["cell_type"] != "code":
            return self.prose(path, cell["source"])
        directives = [line.strip() for line in DIRECTIVE.findall(cell["source"])]
        if "hide" in directives:
            return ""
        source = "" if "echo: false" in directives else DIRECTIVE.sub("", cell["source"]).strip()
        shown = blocks.code(source, kind="exported" if "export" in directives else "example") if source else ""
        if self.addresses[path][1] and IMPORTS.fullmatch(source):
            summary = "Imports" if "export" in directives else "Imports for the examples"
            shown = f'<details class="doc-imports"><summary>{summary}</summary>{shown}</details>'
        return self.held.hold(shown + "".join(map(blocks.output, cell["outputs"])))

    def byline(self, path: Path, cells: list[dict[str, Any]]) -> str:
        """Where the notebook is, and the names that it exports."""
        exported = "\n".join(cell["source"] for cell in cells if re.match(r"#\s*\|\s*export", cell["source"]))
        names = dict.fromkeys(re.findall(r"^(?:def|class) ([A-Za-z]\w*)", exported, re.M))
        defines = " defines " + ", ".join(f"`{name}`" for name in names) if names else ""
        return f"::: doc-byline\n`{path.relative_to(self.root).as_posix()}`{defines}\n:::"

    def markdown(self, page: Page) -> Iterator[str]:
        if page.chapter:
            title, summary, _ = opening(page.chapter)
            yield front_matter(title, subtitle=summary)
            yield SOURCE_NOTE.format(tour=self.relative("tutorials/tour.html"), api=self.relative("api/reading.html"))
        for path in page.files:
            title, summary, cells = opening(path)
            if page.chapter:
                yield f'## {title} {{id="{stem(path)}"}}\n\n::: doc-summary\n{self.prose(path, summary)}\n:::'
            else:
                yield front_matter(title, **({"subtitle": self.prose(path, summary)} if summary else {}))
            if page.chapter or page.place in (("Tutorials",), ("Methods",)):
                yield self.byline(path, cells)
            yield from (self.cell(path, cell) for cell in cells)
