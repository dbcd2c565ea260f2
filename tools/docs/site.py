"""Writing the Quarto project, and rendering it."""

import json
import shutil
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, NamedTuple

from . import api, blocks, contents, quarto, search
from .pages import Writer, opening

THEME = Path(__file__).with_name("theme")


class Source(NamedTuple):
    """A page as Quarto gets it. `name` and `place` are those of a `Page`."""

    name: str
    place: tuple[str, ...]
    title: str
    markdown: str


def api_sources(root: Path, addresses: dict[Path, tuple[str, str]], held: blocks.Blocks) -> Iterator[Source]:
    for name, labels in api.groups().items():
        title = contents.CONTENTS["api"][name]["title"]
        writer = Writer(root, f"api/{name}", addresses, held)
        yield Source(writer.name, ("API",), title, "\n\n".join(api.markdown(writer, title, labels)))
    writer = Writer(root, api.TYPES_PAGE, addresses, held)
    yield Source(writer.name, ("API",), api.TYPES_TITLE, "\n\n".join(api.types_markdown(writer)))


def sources(root: Path, held: blocks.Blocks) -> Iterator[Source]:
    """Each page, in the sidebar's order, in which the API comes before the reference."""
    pages = contents.pages(root)
    addresses = contents.addresses(pages)
    first_reference = next(page for page in pages if page.place == (contents.MANUAL["reference"],))
    for page in pages:
        if page is first_reference:
            yield from api_sources(root, addresses, held)
        title = "Overview" if page.name == "index" else opening(page.chapter or page.files[0])[0]
        yield Source(page.name, page.place, title, "\n\n".join(Writer(root, page.name, addresses, held).markdown(page)))


def sidebar(pages: list[Source]) -> list[dict[str, Any]]:
    """Quarto's sidebar for these pages. A layer with a single chapter needs no section of its own."""
    sizes = Counter(page.place for page in pages)
    top: list[dict[str, Any]] = []
    for page in pages:
        entries = top
        for section in page.place if sizes[page.place] > 1 else page.place[:1]:
            if not entries or entries[-1].get("section") != section:
                entries.append({"section": section, "contents": []})
            entries = entries[-1]["contents"]
        entries.append({"text": page.title, "href": f"{page.name}.md"})
    return top


def write_project(project: Path, pages: list[Source]) -> None:
    """Fill the folder `project` with the pages, the sidebar and the theme."""
    shutil.copytree(THEME, project, dirs_exist_ok=True)
    for page in pages:
        (project / page.name).parent.mkdir(exist_ok=True)
        (project / f"{page.name}.md").write_text(page.markdown, "utf-8")
    (project / "_sidebar.yml").write_text(json.dumps({"website": {"sidebar": {"contents": sidebar(pages)}}}))


def build(root: Path, out: Path, only: list[str]) -> None:
    """Render the pages whose names match a pattern in `only` into `out`, which is replaced once they are all there."""
    command = quarto.command(root / ".venv" / "quarto")
    held = blocks.Blocks()
    pages = [page for page in sources(root, held) if any(fnmatch(page.name, pattern) for pattern in only)]
    with tempfile.TemporaryDirectory() as folder:
        write_project(Path(folder), pages)
        done = subprocess.run([*command, "render", folder], capture_output=True, encoding="utf-8")
        if done.returncode:
            raise SystemExit(f"Quarto failed:\n{done.stderr[-4000:]}")
        site = Path(folder, "_site")
        records = []
        for page in pages:
            file = site / f"{page.name}.html"
            rendered = file.read_text("utf-8")
            file.write_text(held.fill(rendered), "utf-8")
            records += search.records(page.name, (*page.place, page.title.replace("`", "")), rendered, held)
        search.write_index(records, site)
        shutil.copytree(root / "nbs" / "images", site / "images")
        shutil.rmtree(out, ignore_errors=True)
        shutil.move(site, out)
