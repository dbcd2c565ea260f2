import html
import json
import re
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mypkg as wb
from mypkg.tokens.store.shards import Shard
from mypkg.tokens.store.store import TokenStore
from mypkg.views.store.browser import page_text
from mypkg.views.store.view import StoreView, summarize_store

pytestmark = pytest.mark.filterwarnings("ignore::mypkg.core.errors.WorkbenchWarning")
NASTY = "<img src=x onerror=alert(1)> $x$"
BYTES = wb.load_tokenizer("bytes")


def store_of(*texts, name="ids"):
    return TokenStore.from_ids([np.append(BYTES.encode(text), BYTES.eos_id) for text in texts], BYTES, name)


def text_of(markup):
    return html.unescape(re.sub("<[^>]*>", "", markup))


def walk(browser, button):
    seen = [browser.document]
    while not button.disabled:
        button.click()
        seen.append(browser.document)
    return seen


class Pattern(Shard):
    """A shard without an index that repeats `ids`, and counts the tokens that are read from it."""

    def __init__(self, ids, n_tokens):
        self.name = "pattern"
        self.ids = ids
        self.n_tokens = n_tokens
        self.dtype = ids.dtype
        self.n_read = 0

    def read(self, start, stop):
        self.n_read += stop - start
        return np.resize(np.roll(self.ids, -start % len(self.ids)), stop - start)


def patterned(n_tokens):
    """Nine documents of 10 tokens for each one of 910."""
    shard = Pattern(store_of(*["a" * 9] * 9, "b" * 909).tokens(), n_tokens)
    return shard, TokenStore([shard], name="large", identity={}, tokenizer=BYTES)


@pytest.mark.parametrize(
    "path", ["nanogpt", "llmc", "datatrove", "dolma", "megatron/int32_text_document.bin", "cerebras"]
)
def test_other_tools_stores_are_browsed_from_end_to_end(shared_data, path):
    store = wb.open_tokens(shared_data / "formats" / path)
    view = StoreView(store)
    forth = walk(view.browser, view.browser.next)
    back = walk(view.browser, view.browser.previous)
    assert [document.start for document in forth] == store.document_offsets()[:-1].tolist()
    assert [document.start for document in back[::-1]] == [document.start for document in forth]
    view.tabs.selected_index = 1
    assert "Frequent tokens" in view._repr_html_() and view.error is None and view.findings == store.check()
    assert dict(zip(view.summary.tokens, view.summary.counts, strict=True)) == Counter(store.tokens().tolist())


def test_a_lossy_tokenizer_shows_the_original_text_and_its_origin(hub, tmp_path):
    (tmp_path / "a.jsonl").write_text("\n".join(json.dumps({"text": text}) for text in ["One.", " Naïve  CAFÉ 🙂\n"]))
    bert = wb.load_tokenizer(hub("google-bert/bert-base-uncased"))
    view = StoreView(wb.tokenize(wb.read(tmp_path / "a.jsonl"), bert, tmp_path / "store", executor=wb.Serial()))
    view.browser.listing.click("choose", row="1")
    shown = text_of(view.browser.page.html)
    assert "filea.jsonlrecord2" in shown and shown.endswith(" Naïve  CAFÉ 🙂\n")


@pytest.mark.parametrize("aligned", [0, 1000])
@given(text=st.text("a é€🙂\n", max_size=20), size=st.integers(1, 9), marked=st.integers(0, 30))
def test_the_pages_of_a_document_join_to_its_text(monkeypatch, aligned, text, size, marked):
    monkeypatch.setattr("mypkg.views.store.browser._MAX_ALIGNED_TOKENS", aligned)
    store = store_of("before", text, "after")
    document = store.document(1)
    tokens = range(document.stop - document.start)
    pages = ["".join(page_text(store, document, tokens[at : at + size], marked)) for at in tokens[::size]]
    assert "".join(pages).removesuffix("<|endoftext|>") == text


def test_empty_documents_and_a_taken_store_are_browsed():
    store = TokenStore.from_ids([[], [97, 98], [], [99, 100, 101], [102]], BYTES).take(4)
    view = StoreView(store)
    assert [each.stop - each.start for each in walk(view.browser, view.browser.next)] == [0, 2, 0, 2]
    view.tabs.selected_index = 1
    assert text_of(view.browser.page.html).endswith("cd") and "Document lengths" in view._repr_html_()
    assert view.summary.lengths.tolist() == [0, 2, 0, 2] and view.error is None


def test_a_store_of_ten_billion_tokens_is_not_scanned_and_its_sample_is_fair():
    shard, store = patterned(10**10)
    view = StoreView(store)
    view.browser.position.value = 7 * 10**9 + 95
    view.browser.next.click()
    view.tabs.selected_index = 1
    assert view.error is None and view.browser.document.start == 7 * 10**9 + 1000
    assert shard.n_read < store.n_tokens / 1000 and view.findings is None
    assert "From a sample: 2,097,152 of 10,000,000,000" in view.statistics.html and "not counted" in view.head.html
    assert set(view.summary.lengths) == {10, 910} and np.mean(view.summary.lengths == 10) == pytest.approx(
        0.9, abs=0.005
    )


def test_the_buttons_of_a_large_store_read_all_of_it():
    view = StoreView(patterned(8_000_000)[1])
    view.tabs.selected_index = 1
    assert view.browser.number.layout.display == "none" and "Not checked" in view.head.html
    view.check.click()
    view.read_all.click()
    assert view.findings.ok and "no fault" in view.head.html and "80,000" in view.head.html
    assert view.summary.is_whole and len(view.summary.lengths) == 80_000 and view.browser.number.layout.display is None


def test_a_huge_document_is_shown_a_page_at_a_time():
    ids = np.append(np.tile(BYTES.encode("0123456789"), 1_000_000), BYTES.eos_id)
    view = StoreView(TokenStore.from_ids([ids], BYTES))
    view.browser.position.value = 9_000_007
    assert ">7</mark>" in view.browser.page.html and "_aligned" not in vars(view.browser.document)
    view.browser.form.value = "tokens"
    assert len(view._repr_html_()) < 300_000 and view.error is None


def test_ids_beyond_the_vocabulary_are_reported_and_still_shown():
    ids = np.array([97, 4_000_000_000, 4_000_000_000, BYTES.eos_id], np.uint32)
    store = TokenStore([Pattern(ids, 400)], name="wrong", identity={}, tokenizer=BYTES)
    view = StoreView(store)
    assert not view.findings.ok and "Error" in view.browser.page.html and ">4000000000<" in view.browser.page.html
    summary = summarize_store(store)
    assert (summary.tokens[0], summary.counts[0]) == (4_000_000_000, 200)


def test_a_store_with_nothing_but_ids_says_that_it_has_no_documents():
    view = StoreView(TokenStore([Pattern(np.arange(7, dtype=np.uint16), 70)], name="bare", identity={}))
    assert "stretches of tokens, not documents" in view._repr_html_()
    view.tabs.selected_index = 1
    assert "not marked" in view._repr_html_() and len(view.summary.lengths) == 0 and view.error is None


def test_the_longest_document_is_one_click_away_and_markup_stays_text():
    view = StoreView(store_of("a", NASTY, "abc", name=NASTY))
    view.tabs.selected_index = 1
    view.statistics.click("open", position=re.findall(r'data-position="(\d+)"', view.statistics.html)[-1])
    assert view.tabs.selected_index == 0 and text_of(view.browser.page.html).endswith(NASTY)
    assert "<img" not in view._repr_html_()


@pytest.mark.usefixtures("errors_expected")
def test_a_place_outside_the_store_is_an_error_in_the_view():
    view = StoreView(store_of("a", "b"))
    view.browser.number.value = 2
    assert "There is no document 2" in view.messages.html
    view.browser.position.value = 3
    assert view.error is None and view.browser.number.value == 1


def test_a_search_lists_matches_and_a_click_marks_one_in_its_document(errors_expected):
    view = StoreView(store_of("x" * 700 + f" A long cat {NASTY}", *(f"a long cat {i}" for i in range(20))))
    search = view.search
    search.text.value = "long cat"
    assert "21 matches" in text_of(search.summary.html) and search.listing.html.count("<mark") == 8
    assert "<img" not in search.listing.html and NASTY in text_of(view._repr_html_())
    search.listing.click("choose", row="0")
    assert re.search("<mark[^>]*>long cat</mark>", view.browser.page.html)
    search.pager.value = 2
    assert "cat 19" in text_of(search.listing.html)

    search.text.value = "A long"
    assert search.matches.count == 1
    search.ignore_case.value = True
    assert search.matches.count == 21 and search.pager.value == 0
    search.text.value = "a" * 20_000
    assert "limit" in str(view.error) and not search.listing.html and not search.summary.html
    search.text.value = ""
    assert view.error is None


def test_a_search_without_a_tokenizer_says_what_it_needs(errors_expected):
    view = StoreView(TokenStore.from_ids([[1, 2, 3]]))
    view.search.text.value = "cat"
    assert "needs a tokenizer" in str(view.error)


def test_the_static_form_reads_nothing_and_states_the_search_and_the_open_tab():
    shard, store = patterned(1000)
    view = StoreView(store)
    view.search.ignore_case.value = True
    view.search.text.value = "AAA"
    n_read = shard.n_read
    shown = text_of(view._repr_html_())
    assert "Search for “AAA” · ignoring case" in shown and "Documents · " in shown and "Frequent" not in shown
    view.tabs.selected_index = 1
    assert shard.n_read > n_read
    n_read = shard.n_read
    shown = text_of(view._repr_html_())
    assert "Frequent" in shown and "Documents · " not in shown and shard.n_read == n_read


def test_views_of_a_store_that_was_overwritten_say_so(tmp_path, monkeypatch, errors_expected):
    def build(word):
        corpus = wb.Corpus.from_texts([f"{word} {number}" for number in range(20)])
        return wb.tokenize(corpus, BYTES, tmp_path / "store", executor=wb.Serial(), overwrite=True)

    monkeypatch.setattr("mypkg.views.store.view._SMALL_STORE_TOKENS", 10)  # so that the check waits for its button
    store = build("old")
    view = StoreView(store)
    batches = wb.inspect(wb.Batches(store, seq_len=16, batch_size=2))
    build("newer")
    for shown, button in [(view, view.check), (view, view.browser.next), (batches, batches.next)]:
        button.click()
        assert "has changed since it was opened" in shown._repr_html_() and "newer" not in shown._repr_html_()
