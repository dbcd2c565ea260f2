"""Which section of the manual shows each public name and result at work."""

import functools
import re
from dataclasses import dataclass
from pathlib import Path

from . import contents
from .pages import DIRECTIVE, FENCE, HEADING, opening


@dataclass
class Section:
    """What a page shows from one heading to the next. `heading` is empty before the first."""

    path: Path
    heading: str
    title: str
    code: str = ""
    prose: str = ""


def sections_of(page: contents.Page) -> list[Section]:
    (path,) = page.files
    title, _, cells = opening(path)
    found = [Section(path, "", title)]
    for cell in cells:
        if cell["cell_type"] == "code":
            if not {"hide", "echo: false"} & set(DIRECTIVE.findall(cell["source"])):
                found[-1].code += cell["source"] + "\n"
            continue
        # A fence is matched first, so that a comment in it is not taken for a heading.
        for part in re.finditer(f"(?s:{FENCE.pattern})|{HEADING.pattern}|.+", cell["source"], re.M):
            _, code, _, heading = part.groups()
            if heading:
                found.append(Section(path, heading, f"{title}: {heading}"))
            elif code:
                found[-1].code += code + "\n"
            else:
                found[-1].prose += part[0] + "\n"
    return found


@functools.cache
def sections(root: Path, name: str) -> list[Section]:
    """The sections of the page of the manual that has this name, or none if there is no such page."""
    pages = contents.manual(root, name.partition("/")[0])
    return [section for page in pages if page.name == name for section in sections_of(page)]


def pattern(label: str) -> re.Pattern[str]:
    """How a page writes a use of `label`: `wb.train`, or `.report` on any corpus for "corpus.report(...)"."""
    owner, _, name = re.match(r"[\w.]+", label)[0].rpartition(".")
    return re.compile(rf"\.{name}\b" if owner else rf"(?:\bwb\.|`){name}\b")


def section_for(root: Path, label: str, module: str) -> Section:
    """Where contents.toml sends the reader of `label`: by its name, or else by the longest prefix of its `module`.

    If that gives no heading, it is the first section of the page that uses `label` in code, or else in prose.
    """
    addresses = {key: address for address, keys in contents.CONTENTS["examples"].items() for key in keys}
    key = label if label in addresses else max(filter(module.startswith, addresses), key=len)
    page, _, anchor = addresses[key].partition("#")
    candidates = sections(root, page)
    if anchor:
        found = [section for section in candidates if contents.slug(section.heading) == anchor]
    else:
        found = [section for section in candidates if pattern(label).search(section.code)]
        found += [section for section in candidates if pattern(label).search(section.prose)]
        found += candidates
    if not found:
        raise SystemExit(f"The manual has no {addresses[key]}. Mend [examples] in tools/docs/contents.toml.")
    return found[0]
