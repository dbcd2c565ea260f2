"""The parts of the docs build that need no Quarto. `make docs` renders the whole site and checks its links and
its search.
"""

import dataclasses
import html
import re
import sys
import types
from collections import Counter

import nbformat
import pytest
from nbformat import v4

import mypkg as wb
from tools import nb
from tools.docs import api, blocks, contents, examples, links, quarto, signatures, site
from tools.docs.pages import Writer


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str) else nbformat.writes(v4.new_notebook(cells=content))
        (root / name).write_text(text, "utf-8")


def test_the_checker_finds_each_kind_of_fault_in_a_site(tmp_path):
    sound = '<a href="../index.html#top"></a><a href="#caf%C3%A9"></a><a href="https://example.org"></a><p id="café">'
    write(tmp_path, {"site/index.html": '<h1 id="top">', "site/a/page.html": sound, "beside.html": ""})
    assert links.site_faults(tmp_path / "site") == []
    broken = {
        '<a href="gone.html">': "gone.html leads to no file",
        '<img src="gone.png">': "gone.png leads to no file",
        '<a href="../../beside.html">': "../../beside.html leads to no file",
        '<a href="../index.html#bottom">': "../index.html#bottom leads to no anchor",
        '<a href="#top">': "#top leads to no anchor",
        '<script src="https://example.org/x.js"></script>': "loads https://example.org/x.js from outside",
        '<link href="//example.org/x.css">': "loads //example.org/x.css from outside",
    }
    for markup, fault in broken.items():
        write(tmp_path, {"site/a/page.html": sound + markup})
        assert links.site_faults(tmp_path / "site") == [f"a/page.html: {fault}"]
    write(tmp_path, {"site/a/page.html": sound, "site/x.css": '@import"https://example.org/font";'})
    assert links.site_faults(tmp_path / "site") == ["x.css: loads https://example.org/font from outside"]


def test_the_checker_reads_markdown_as_the_repository_shows_it(tmp_path):
    readme = "# Top\n\n[a](nbs/a.ipynb#whats-evaluate), [here](#top), `[code](no.md)`\n\n| x |\n|---|\n| {} |"
    notebook = [v4.new_markdown_cell("## What's `evaluate`?"), v4.new_code_cell("# comment\nf[0](x)")]
    write(tmp_path, {"README.md": readme.format("text"), "nbs/a.ipynb": notebook})
    assert links.repository_faults(tmp_path) == []
    write(tmp_path, {"README.md": readme.format("![x](a.png) [b](nbs/a.ipynb#comment)")})
    assert links.repository_faults(tmp_path) == [
        "README.md: nbs/a.ipynb#comment leads to no anchor",
        "README.md: a.png leads to no file",
    ]


def test_the_links_of_the_repository_work():
    assert links.repository_faults(nb.ROOT) == []


def test_each_notebook_is_on_exactly_one_page():
    pages = contents.pages(nb.ROOT)
    assert sorted(path for page in pages for path in page.files if path.suffix == ".ipynb") == nb.notebooks()
    assert max(Counter(page.name for page in pages).values()) == 1
    assert max(Counter(contents.addresses(pages).values()).values()) == 1


def test_each_folder_is_a_chapter_in_the_order_of_its_imports():
    names = [page.name for page in contents.chapters(nb.ROOT)]
    assert [name for name in names if name.startswith("tokens/")] == [
        "tokens/tokenizer",
        "tokens/store",
        "tokens/formats",
    ]
    assert names.index("core/core") < names.index("text/text") < names.index("text/io") < names.index("cli/cli")


@pytest.fixture
def chapter(tmp_path):
    """The Markdown of a chapter of two notebooks, and the same with its code and outputs filled in."""
    hostile = "<script>$x$ {{< env HOME >}}\n```\n:::"
    outputs = [v4.new_output("stream", text=hostile), v4.new_output("display_data", {"text/html": "<b>$y$</b>"})]
    prose = "# One\n\n> Why?\n\n[two](01_two.ipynb#limits), [lost](02_no.ipynb), `[code](01_two.ipynb)`\n\n## Limits"
    one = [
        v4.new_markdown_cell(prose),
        v4.new_code_cell("#| export\ndef shown(): ...", outputs=outputs),
        v4.new_code_cell("#| hide\nhidden"),
        v4.new_code_cell("#| echo: false\nsilent", outputs=[v4.new_output("stream", text="heard")]),
    ]
    two = [v4.new_markdown_cell("# Two\n\n```sh\n# no heading\n```\n\n## Limits")]
    write(tmp_path, {"nbs/new/00_one.ipynb": one, "nbs/new/01_two.ipynb": two, "nbs/new/README.md": "# New"})
    write(tmp_path, {"pyproject.toml": (nb.ROOT / "pyproject.toml").read_text("utf-8")})
    pages, held = contents.pages(tmp_path), blocks.Blocks()
    (page,) = (page for page in pages if page.chapter)
    text = "\n\n".join(Writer(tmp_path, page.name, contents.addresses(pages), held).markdown(page))
    return text, held.fill(text)


def test_links_and_headings_are_aimed_at_the_sections_of_a_chapter(chapter):
    text, _ = chapter
    assert "[two](new.html#two-limits), [lost](02_no.ipynb), `[code](01_two.ipynb)`" in text
    assert re.findall(r'(?m)^(#+) .*id="(.*)"', text) == [
        ("##", "one"),
        ("###", "one-limits"),
        ("##", "two"),
        ("###", "two-limits"),
    ]


def test_outputs_pass_quarto_by_and_stay_text(chapter):
    text, filled = chapter
    assert "$" not in text and "{{<" not in text
    assert "&lt;script&gt;$x$ {{&lt; env HOME &gt;}}" in filled and "<script>" not in filled and "<b>$y$</b>" in filled
    assert "heard" in filled and not re.search(r"hidden|silent|#\|", filled)


def test_a_view_shows_once_however_it_was_saved():
    widget = {"application/vnd.jupyter.widget-view+json": {"model_id": "a1", "version_major": 2}}
    static = {"text/html": "<b>rows</b>", "text/plain": "BatchesView"}
    for saved in ([static | widget], [static, widget | {"text/plain": ""}], [static, widget]):
        assert "".join(blocks.output({"data": data}) for data in saved) == '<div class="doc-output"><b>rows</b></div>'


@pytest.fixture(scope="module")
def whole():
    """The source of every page, and the Markdown of the API pages with their signatures filled in."""
    held = blocks.Blocks()
    pages = list(site.sources(nb.ROOT, held))
    return pages, held.fill("\n".join(page.markdown for page in pages if page.place == ("API",)))


def test_the_sidebar_leads_with_the_manual_and_sets_the_source_apart(whole):
    sidebar = site.sidebar(whole[0])
    sections = ["Overview", "Tutorials", "Guides", "Methods", "API", "Reference", "How it works"]
    assert [entry.get("section") or entry["text"] for entry in sidebar] == sections
    internals = {entry.get("section") or entry["text"]: entry for entry in sidebar[-1]["contents"]}
    assert {"text": "Objectives", "href": "feed/objectives.md"} in internals["Feed"]["contents"]
    assert internals["Model"] == {"text": "Model", "href": "model/model.md"}


def test_each_public_name_has_its_entry_with_its_methods(whole):
    _, text = whole
    assert sorted(re.findall(r"(?m)^## `(\w+)`", text)) == sorted(wb.__all__)
    assert {"Batches.trace", "Corpus.from_texts", "Run.metrics"} <= set(re.findall(r'id="(.*?)" .doc-member', text))
    assert re.search("(?m)^Attributes: .*`n_tokens`", text)


def test_the_api_pages_show_nothing_of_pythons_own_making(whole):
    shown = html.unescape(re.sub("</?(span|a)\\b.*?>", "", whole[1]))
    leaks = r"Call self as|<factory>|object at 0x|ForwardRef|S\.count|\w\.__\w+__\(|[:\[|,>] ?_[A-Z]\w*"
    assert re.findall(leaks, shown) == []
    assert "meta: dict[str, Any] = {}" in shown and "len(batches) -> int" in shown


def test_each_type_in_a_signature_leads_to_its_explanation(whole):
    _, text = whole
    assert '<a href="reading.html#Corpus">Corpus</a>' in text
    assert '<a href="reading.html#corpus-report-result">Report</a>' in text
    assert set(re.findall(r'<a href="types.html#(\w+)">', text)) == set(signatures.EXPLAINED), "one is not used"
    writer = Writer(nb.ROOT, "api/reading", {}, blocks.Blocks())
    with pytest.raises(SystemExit, match="Explain Shelf in"):
        api.linked(writer, "f(a: list[Shelf], b: pd.DataFrame, c: Literal['Up'] = Causal()) -> Corpus | None")


def test_each_entry_leads_to_the_manual_and_apart_to_its_source(whole):
    folders = re.findall(r"Explained with examples in .*?\(\.\./(\w+)/.*Source code: .*?\(\.\./(\w+)/", whole[1])
    assert len(folders) == len(api.entries())
    assert {example for example, _ in folders} <= {"tutorials", "guides", "methods"}
    assert not {source for _, source in folders} & set(contents.MANUAL)
    keys = [key for keys in contents.CONTENTS["examples"].values() for key in keys]
    homes = [api.home(label) for label in api.entries()]
    assert [key for key in keys if key not in api.entries() and not any(home.startswith(key) for home in homes)] == []
    assert len(set(keys)) == len(keys)


def test_an_example_is_the_first_section_that_uses_the_name(tmp_path, monkeypatch):
    cells = [
        v4.new_markdown_cell("# Cut\n\n## Idea\n\n`Exact` and `MinHash` drop copies.\n\n```sh\n# no heading\n```"),
        v4.new_code_cell("# | hide\nwb.Exact(), wb.Substrings()"),
        v4.new_markdown_cell("## Near copies"),
        v4.new_code_cell("wb.MinHash()"),
    ]
    write(tmp_path, {"nbs/methods/00_cut.ipynb": cells})
    table = {"methods/cut": ["text"], "methods/cut#near-copies": ["Length"], "methods/cut#gone": ["text.filters"]}
    monkeypatch.setitem(contents.CONTENTS, "examples", table)
    for name, heading in {"MinHash": "Near copies", "Exact": "Idea", "Substrings": "", "Length": "Near copies"}.items():
        assert examples.section_for(tmp_path, name, api.home(name)).heading == heading
    with pytest.raises(SystemExit, match="no methods/cut#gone"):
        examples.section_for(tmp_path, "Meta", api.home("Meta"))


def test_a_special_method_without_a_docstring_gets_none_from_python():
    @dataclasses.dataclass
    class Rate:
        steps: list = dataclasses.field(default_factory=list)

        def __call__(self, step: "int") -> "float": ...

    assert api.docstring(Rate) == api.docstring(Rate.__call__) == ""
    assert signatures.of_call("Rate", Rate) == "Rate(steps: list = [])"
    assert signatures.of_operator("rate", "__call__", Rate.__call__) == "rate(step: int) -> float"


def test_signatures_and_docstrings_read_as_they_were_written():
    def example(self, rows: "list[int]", *, key=len, _private=0) -> "None":
        """Takes <b>, $1 and *args, but `a_b` stays.

        rows: which
            ones.
        """

    assert signatures.of_call("f", example) == "f(rows: list[int], *, key=len) -> None"
    assert api.docstring(example) == "Takes \\<b>, \\$1 and \\*args, but `a_b` stays.\n\n- `rows`: which\n    ones."


def test_without_quarto_the_message_says_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SystemExit, match="(?s)install Quarto.*micromamba"):
        quarto.command(tmp_path / "quarto")
    (tmp_path / "quarto").touch(mode=0o755)
    assert quarto.command(tmp_path / "elsewhere") == [str(tmp_path / "quarto")]


@pytest.mark.parametrize("name", ["command_line", "limits", "token_formats"])
def test_a_look_up_page_shows_what_the_code_says_now(name):
    saved, fresh = (nbformat.read(nb.NOTEBOOKS / "reference" / f"{name}.ipynb", as_version=4) for _ in range(2))
    nb.execute(fresh)
    shown = [[nb.output_text(output) for output in nb.outputs(notebook)] for notebook in (saved, fresh)]
    assert shown[0] and shown[0] == shown[1], f"run: tools/nb.py sync nbs/reference/{name}.ipynb"


def test_the_stages_in_the_contributing_guide_work(monkeypatch):
    guide = (nb.ROOT / "CONTRIBUTING.md").read_text("utf-8").partition("## Adding something")[2]
    stages = []
    for code in re.findall(r"```python\n(.*?)```", guide, re.S):
        module = types.ModuleType("example")
        monkeypatch.setitem(sys.modules, "example", module)
        exec(code, vars(module))
        stages += [value for value in vars(module).values() if getattr(value, "__module__", None) == "example"]
    shouting, same_length = stages
    assert all("version" in vars(stage) for stage in stages)
    corpus = wb.Corpus.from_texts(["BUY NOW", "ebb", "fog", "spring tide"]).filter(shouting()).dedup(same_length())
    assert [document.text for document in corpus] == ["spring tide"]
