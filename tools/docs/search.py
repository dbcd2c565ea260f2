"""The index of the site's search, made by Pagefind, and the check that it finds what readers look for.

Pagefind ranks whole files. So it is given a small file for each section and each API member, and not the pages.
theme/search.js asks the index, both for the search box and for the check.
"""

import functools
import html
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

from tools import lab

from .blocks import Blocks
from .contents import INTERNALS

FIRST = 3  # the results among which the check wants the right one
SECTION = re.compile(r'(?=<section id="|<div id="[^"]*" class="doc-(?:member|type)")')
HEADING = re.compile(r"<h(\d)[^>]*>(.*?)</h\1>", re.S)
SIGNATURE = re.compile(r'doc-signature"><pre>(.*?)</pre>', re.S)
ARGUMENT = re.compile(r"(?<![\w.])([a-z]\w*): ")
CODE = re.compile(r"<code>(.*?)</code>", re.S)
COMPOUND = re.compile(r"\b(?:[a-z]\w*_\w+|[A-Z]\w*[A-Z][a-z]\w*)")  # snake_case and CamelCase
COMMANDS = "reference/command_line.html#"
FLAG = re.compile(r"(?<= )--[a-z][\w-]*")
# A record has its heading as its title. The documents and numbers that examples print would crowd out the right
# results, but the outputs of a reference page are its content, such as the flags of each command.
NOT_INDEXED = "nav, h1, h2, h3, h4, h5, h6, .doc-links, .doc-imports, body:not(.reference) .doc-output"


@dataclass(frozen=True)
class Record:
    """One result of the search. `trail` is the sidebar's path to its page, and `body` is HTML."""

    address: str
    title: str
    trail: tuple[str, ...]
    body: str
    name: str = ""  # what an API entry, a command or a page of the manual is called, without `wb.`

    def names(self) -> list[str]:
        """The queries that it answers first. Examples write a member of `TokenStore` as `store.find`."""
        on_an_instance = re.sub(r"^[A-Z][a-z]+(?=[A-Z][a-z]+\.)", "", self.name)
        return sorted({self.name.lower(), on_an_instance.lower()})

    def arguments(self) -> list[str]:
        """The arguments in the signature of an API entry, or the flags in the help of a command."""
        if signature := SIGNATURE.search(self.body):
            return ARGUMENT.findall(text_of(signature[1]))
        return FLAG.findall(self.body) if self.address.startswith(COMMANDS) else []

    def identifiers(self) -> list[str]:
        """The names in its code. Pagefind takes `wb.open_run(path)` for one word and its parts, not for `open_run`."""
        code = " ".join([self.name, *map(text_of, CODE.findall(self.body))])
        return sorted({*self.name.split("."), *COMPOUND.findall(code)})

    def markup(self, number: int) -> str:
        """The file that Pagefind reads. `number` is the record's place in the site."""
        fields = [
            ("meta", "title", self.title),
            ("meta", "address", self.address),
            ("meta", "trail", " › ".join(self.trail)),
            ("meta", "identifiers", " ".join(self.identifiers())),
            ("sort", "place", f"{number:06}"),
            ("filter", "part", "source" if self.trail[0] == INTERNALS else "manual"),
            *(("filter", "name", name) for name in self.names()),
            *(("filter", "argument", argument) for argument in self.arguments()),
        ]
        tag = '<meta data-pagefind-{}="{}[content]" content="{}">'
        head = "".join(tag.format(kind, key, html.escape(value)) for kind, key, value in fields if value)
        folder = self.address.partition("/")[0]
        return f'<html lang="en"><head>{head}</head><body class="{folder}">{self.body}</body></html>'


def text_of(markup: str) -> str:
    return html.unescape(re.sub(r"<.*?>", "", markup))


def records(page: str, trail: tuple[str, ...], rendered: str, held: Blocks) -> Iterator[Record]:
    """The records of a page as Quarto rendered it, which is before its code and outputs are filled in."""
    main = rendered[rendered.index("<main") : rendered.index("</main>")]
    opening, *sections = SECTION.split(main)
    name = "" if trail[0] == INTERNALS else trail[-1]
    yield Record(f"{page}.html", trail[-1], trail[:-1] or trail, held.fill(opening), name)
    for section in sections:
        attributes = dict(re.findall(r'([\w-]+)="([^"]*)"', section.partition(">")[0]))
        address = f"{page}.html#{attributes['id']}"
        if address.startswith(COMMANDS):
            attributes["data-title"] = f"workbench {attributes['id']}"
        full_name = html.unescape(attributes.get("data-title", ""))
        title = full_name or text_of(HEADING.search(section)[2])
        name = full_name.removeprefix("wb.").partition(",")[0]
        yield Record(address, title, trail, held.fill(section), name)


def write_index(found: list[Record], site: Path) -> None:
    """Write Pagefind's index of these records, and its code, into `site`/pagefind."""
    with tempfile.TemporaryDirectory() as folder:
        for number, record in enumerate(found):
            Path(folder, f"{number}.html").write_text(record.markup(number), "utf-8")
        command = [sys.executable, "-m", "pagefind", "--site", folder, "--output-path", str(site / "pagefind")]
        done = subprocess.run([*command, "--exclude-selectors", NOT_INDEXED], capture_output=True, encoding="utf-8")
    if done.returncode:
        raise SystemExit(f"Pagefind failed:\n{done.stderr[-4000:]}")
    for unused in (site / "pagefind").glob("pagefind*-ui.*"):  # Pagefind's own search boxes
        unused.unlink()


class _QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, format: str, *args: object) -> None:
        pass


@contextmanager
def browse(site: Path) -> Iterator[Page]:
    """A tab in Chromium whose relative addresses are files of `site`, which is served on the loopback interface."""
    chromium = lab.find_chromium()
    if not chromium:
        raise SystemExit("The search is checked in Chromium: put it on PATH, or name it in WORKBENCH_CHROMIUM.")
    handler = functools.partial(_QuietHandler, directory=str(site))
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, sync_playwright() as playwright:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            browser = playwright.chromium.launch(executable_path=chromium, args=lab.BROWSER_FLAGS)
            yield browser.new_context(base_url=f"http://127.0.0.1:{server.server_port}/").new_page()
        finally:
            server.shutdown()


_ASK = """async ([queries, first]) => {
  const { search } = await import("./search.js");
  const addresses = {};
  for (const query of queries) {
    const results = await Promise.all((await search(query)).slice(0, first).map((result) => result.data()));
    addresses[query] = results.map((result) => result.meta.address);
  }
  return addresses;
}"""


def first_results(tab: Page, queries: list[str]) -> dict[str, list[str]]:
    """The addresses that the search box lists first for each query."""
    tab.goto("index.html")
    return tab.evaluate(_ASK, [queries, FIRST])


def faults(tab: Page, wanted: Mapping[str, str]) -> list[str]:
    """Each query whose first results lack the address that is `wanted` for it."""
    found = first_results(tab, list(wanted))
    return [
        f"A search for {query!r} does not have {address} among its first results: {found[query]}"
        for query, address in wanted.items()
        if address not in found[query]
    ]
