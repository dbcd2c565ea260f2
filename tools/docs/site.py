"""Writing the Quarto project, and rendering it."""

import json
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path

from . import api, blocks, contents, quarto
from .pages import Writer, opening

THEME = Path(__file__).with_name("theme")


def sources(root: Path, held: blocks.Blocks) -> Iterator[tuple[str, str, str, str]]:
    """The name, sidebar section, title and Markdown of each page, in the sidebar's order."""
    pages = contents.pages(root)
    addresses = contents.addresses(pages)

    def written(some: list[contents.Page]) -> Iterator[tuple[str, str, str, str]]:
        for page in some:
            title = "Overview" if page.name == "index" else opening(page.chapter or page.files[0])[0]
            yield page.name, page.section, title, "\n\n".join(Writer(root, page.name, addresses, held).markdown(page))

    front = [page for page in pages if page.name == "index" or page.section in ("Tutorials", "Look up")]
    yield from written(front)
    for name, names in api.groups().items():
        title, writer = contents.CONTENTS["api"][name]["title"], Writer(root, f"api/{name}", addresses, held)
        yield writer.name, "API", title, "\n\n".join(api.markdown(writer, title, names))
    yield from written(pages[len(front) :])


def write_project(root: Path, project: Path, held: blocks.Blocks, only: list[str]) -> None:
    """Fill the folder `project` with the pages whose names match a pattern in `only`, the sidebar and the theme."""
    shutil.copytree(THEME, project, dirs_exist_ok=True)
    sidebar: dict[str, dict] = {}
    for name, section, title, text in sources(root, held):
        if any(fnmatch(name, pattern) for pattern in only):
            (project / name).parent.mkdir(exist_ok=True)
            (project / f"{name}.md").write_text(text, "utf-8")
            entry = {"text": title, "href": f"{name}.md"}
            if section:
                sidebar.setdefault(section, {"section": section, "contents": []})["contents"].append(entry)
            else:
                sidebar[name] = entry
    (project / "_sidebar.yml").write_text(json.dumps({"website": {"sidebar": {"contents": [*sidebar.values()]}}}))


def drop_repeats(index: Path) -> None:
    """Quarto's search lists the first section of a page twice if no prose comes before it. Keep one entry."""
    entries = json.loads(index.read_text("utf-8"))
    last = {(entry["href"].partition("#")[0], entry["text"]): entry for entry in entries}
    index.write_text(json.dumps(list(last.values())), "utf-8")


def build(root: Path, out: Path, only: list[str]) -> None:
    """Render the site into `out`, which is replaced only once the new site is whole."""
    command, held = quarto.command(root / ".venv" / "quarto"), blocks.Blocks()
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder)
        write_project(root, project, held, only)
        done = subprocess.run([*command, "render", folder], capture_output=True, encoding="utf-8")
        if done.returncode:
            raise SystemExit(f"Quarto failed:\n{done.stderr[-4000:]}")
        for page in (project / "_site").rglob("*.html"):
            page.write_text(held.fill(page.read_text("utf-8")), "utf-8")
        drop_repeats(project / "_site" / "search.json")
        shutil.copytree(root / "nbs" / "images", project / "_site" / "images")
        shutil.rmtree(out, ignore_errors=True)
        shutil.move(project / "_site", out)
