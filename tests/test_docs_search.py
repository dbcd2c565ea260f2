"""The site's search in Chromium, on a few pages such as Quarto makes. `make docs` checks the real ones."""

import shutil

import pytest
from playwright.sync_api import expect

from tests.conftest import missing
from tools.docs import blocks, search, site
from tools.lab import PATIENCE, find_chromium

expect.set_options(timeout=PATIENCE * 1000)


def section(anchor, title, body, api_title=None):
    attribute = f' data-title="{api_title}"' if api_title else ""
    return f'<section id="{anchor}" class="level2"{attribute}><h2>{title}</h2>{body}</section>'


def pages(held):
    """The sidebar's path to each page, and its sections."""

    def slot(markup):
        return blocks.SLOT.search(held.hold(markup))[0]

    def printed(text):
        return slot(blocks.output({"text": text}))

    signature = slot(blocks.code("wb.generate(run: Run, *, top_p: float = 1.0) -> str"))
    chatter = [section(f"more-{n}", "Train and train again", "<p>We train, and train.</p>") for n in range(30)]
    return {
        "index": (("Overview",), [section("start", "Start", printed("zebra"))]),
        "guides/how_to": (("Guides", "How do I"), chatter),
        "api/training": (
            ("API", "Train"),
            [
                section("train", "train", "<p>Fits a model.</p>" + "<p>It takes steps.</p>" * 50, "wb.train"),
                section("generate", "generate", signature, "wb.generate"),
                section("export", "export", "<p>Writes &lt;img src=x&gt; files for Megatron.</p>", "wb.export"),
            ],
        ),
        "reference/command_line": (
            ("Reference", "Commands"),
            [section("tokenize", "tokenize", printed("  --val-out"))],
        ),
        "feed/export": (("How it works", "Exporting"), [section("source", "Megatron", "<p>Megatron Megatron</p>")]),
    }


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    if find_chromium() is None:
        missing("chromium is missing: install it, or set WORKBENCH_CHROMIUM")
    folder = tmp_path_factory.mktemp("site")
    shutil.copytree(site.THEME, folder, dirs_exist_ok=True)
    box = (site.THEME / "search.html").read_text("utf-8")
    held = blocks.Blocks()
    records = []
    for name, (trail, sections) in pages(held).items():
        rendered = f'<meta charset="utf-8"><nav class="navbar-container"></nav><main>{"".join(sections)}</main>{box}'
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / f"{name}.html").write_text(held.fill(rendered), "utf-8")
        records += search.records(name, trail, rendered, held)
    search.write_index(records, folder)
    with search.browse(folder) as tab:
        yield tab


def test_an_unknown_word_finds_nothing_though_a_known_one_begins_like_it(tab):
    tab.goto("index.html")
    found = tab.evaluate(search._ASK, [["itinerary", "it", "step"], 3])
    assert found["itinerary"] == [] and found["it"][0] == found["step"][0] == "api/training.html#train"


def test_names_arguments_flags_and_words_in_any_order_are_found(tab):
    wanted = {
        "train": "api/training.html#train",
        "wb.train(": "api/training.html#train",
        "top_p": "api/training.html#generate",
        "--val-out": "reference/command_line.html#tokenize",
        "export Megatron": "api/training.html#export",
        "megatron export": "api/training.html#export",
    }
    assert {query: found[0] for query, found in search.first_results(tab, list(wanted)).items()} == wanted


def test_the_source_comes_last_and_what_examples_print_is_left_out(tab):
    assert search.first_results(tab, ["Megatron", "zebra"]) == {
        "Megatron": ["api/training.html#export", "feed/export.html#source"],
        "zebra": [],
    }


def test_the_check_names_each_query_that_misses(tab):
    wanted = {
        "wb.train": "api/training.html#train",
        "wb.tokenize": "api/tokenizing.html#tokenize",  # not in the index
        "train": "guides/how_to.html",  # there, but far down
    }
    assert [fault.split("'")[1] for fault in search.faults(tab, wanted)] == ["wb.tokenize", "train"]


def test_the_search_box_works_from_the_keyboard(tab):
    tab.goto("guides/how_to.html")
    tab.keyboard.press("/")
    tab.keyboard.type("Megatron")
    expect(tab.get_by_role("status")).to_have_text("2 results")
    expect(tab.get_by_role("option").first).to_contain_text("<img src=x>")
    assert tab.locator("dialog img").count() == 0
    tab.keyboard.press("Escape")
    expect(tab.get_by_role("dialog")).to_be_hidden()
    tab.keyboard.press("Control+k")
    tab.keyboard.press("ArrowDown")
    tab.keyboard.press("Enter")
    tab.wait_for_url("**/feed/export.html#source")
