"""Checking links without the network: in the rendered site, and in Markdown files as the repository shows them."""

import functools
import re
from collections.abc import Iterator
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt

from .contents import slug
from .pages import cells_of

PAGES = (".html", ".md", ".ipynb")
OUTSIDE_IN_CSS = re.compile(r"""(?:url\(|@import)\s*["']?((?:https?:)?//[^"')\s]+)""")


class Links(HTMLParser):
    """The anchors of a piece of HTML, the links that a reader can follow, and what the browser loads by itself."""

    def __init__(self, markup: str) -> None:
        super().__init__()
        self.anchors: set[str] = set()
        self.followed: list[str] = []
        self.loaded: list[str] = []
        self.feed(markup)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        for name, value in attrs:
            if name == "id" and value:
                self.anchors.add(value)
            elif name in ("href", "src") and value:
                (self.followed if tag == "a" else self.loaded).append(value)


def read(path: Path) -> Links:
    """The links of an HTML page, or of the text of a Markdown file or notebook, whose headings are its anchors."""
    if path.suffix == ".html":
        return Links(path.read_text("utf-8"))
    text = "\n\n".join(cell["source"] for cell in cells_of(path) if cell["cell_type"] == "markdown")
    markup = MarkdownIt().enable("table").render(text)
    links = Links(markup)
    links.anchors |= {slug(re.sub(r"<.*?>|&\w+;", "", title)) for title in re.findall(r"<h\d>(.*?)</h\d>", markup)}
    return links


def faults(root: Path, files: list[Path]) -> Iterator[str]:
    """Each link in `files` to a file that is not below `root` or an anchor that is not in it; each outside request."""
    root, cached = root.resolve(), functools.cache(read)
    for path in map(Path.resolve, files):
        where = path.relative_to(root).as_posix()
        if path.suffix == ".css":
            yield from (f"{where}: loads {url} from outside" for url in OUTSIDE_IN_CSS.findall(path.read_text("utf-8")))
            continue
        links = cached(path)
        yield from (f"{where}: loads {url} from outside" for url in links.loaded if urlsplit(url).netloc)
        for link in dict.fromkeys(links.followed + links.loaded):
            url = urlsplit(link)
            if url.scheme or url.netloc:
                continue
            target = (path.parent / unquote(url.path)).resolve() if url.path else path
            if not (target.exists() and target.is_relative_to(root)):
                yield f"{where}: {link} leads to no file"
            elif url.fragment and target.suffix in PAGES and unquote(url.fragment) not in cached(target).anchors:
                yield f"{where}: {link} leads to no anchor"


def site_faults(site: Path) -> list[str]:
    return list(faults(site, sorted([*site.rglob("*.html"), *site.rglob("*.css")])))


def repository_faults(root: Path) -> list[str]:
    notebooks = (path for path in (root / "nbs").rglob("*.ipynb") if ".ipynb_checkpoints" not in path.parts)
    return list(faults(root, sorted([*root.glob("*.md"), *root.glob("nbs/**/README.md"), *notebooks])))
