import html
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import mypkg as wb
from mypkg.views.tokenizer import TokenizerView, VocabularyIndex
from mypkg.views.widgets.tokens import chips, visible

NASTY = "<img/src=x/onerror=alert(1)>$x$"


@pytest.fixture(scope="module")
def gpt2(hub):
    return wb.load_tokenizer(hub("openai-community/gpt2"))


@pytest.fixture(scope="module")
def bert(hub):
    return wb.load_tokenizer(hub("google-bert/bert-base-uncased"))


def text_of(markup):
    return html.unescape(re.sub("<[^>]*>", "", markup))


def drawn_ids(markup):
    return [int(found) for found in re.findall(r"<small[^>]*>(\d+)</small>", markup)]


def test_two_tokenizers_show_their_own_ids_counts_and_losses(gpt2, bert):
    view = TokenizerView(gpt2, other=bert, text="Hello world 🙂")
    assert drawn_ids(view.result.html) == [15496, 995, 32485, 7592, 2088, 100]
    first, second = text_of(view.result.html).split(bert.name)
    assert "bytes per token5.33" in first and "✓ exact" in first
    assert "✗ changed" in second and "unknown tokens1" in second and "first at character 1." in second


def test_tokens_that_share_a_character_stand_with_it(gpt2):
    assert text_of(chips(gpt2.encode("東"), gpt2)) == "東E69D30266B1109"


@given(st.text(st.characters(), max_size=30))
def test_every_token_of_any_text_is_drawn_once_and_in_order(gpt2, text):
    ids = gpt2.encode(text)
    assert drawn_ids(chips(ids, gpt2)) == ids.tolist()


@pytest.mark.parametrize("character", " \n\t\r\0\x85\xa0\xad\u200b\u202e\u2028\u3000\ufe0f\ufeff\udc80")
def test_no_character_is_invisible(character):
    shown = text_of(visible(character))
    assert shown.strip() and shown.isprintable() and character not in shown


def test_search_puts_the_closest_first_and_misses_nothing(gpt2, bert):
    index = VocabularyIndex(gpt2)
    found = index.search(" the")
    assert found[0] == 262 and len(set(found)) == len(found)
    assert {token for token in range(gpt2.vocab_size) if " the" in gpt2.decode([token]).lower()} <= set(found)
    assert index.search("50,256")[0] == 50256 and index.search(kind="special") == [50256]
    assert index.search("\\n\\n") == [628] and index.search("(.*[") == []
    assert index.search(longest=True)[0] == 38093  # a space and 65 equals signs
    assert VocabularyIndex(bert).search("##ing")[0] == bert.token_id("##ing")


def test_paging_reaches_each_entry_once_and_follows_the_chosen_tokenizer():
    wider = wb.load_tokenizer("bytes").with_special_tokens(["<new>"])
    panel = TokenizerView("bytes", other=wider).vocabulary
    seen = []
    panel.side.value = 1
    while True:
        seen += map(int, re.findall(r'title="(\d+):', panel.result.html))
        later = re.search(r'data-to="(\d+)">›', panel.pager.html)
        if not later:
            break
        panel.pager.click("page", to=later[1])
    assert seen == list(range(wider.vocab_size))


def test_a_huge_text_is_cut_and_the_view_says_so():
    view = TokenizerView("bytes", text="word " * 2_000_000)
    assert "first 20,000 of 10,000,000 characters" in view.result.html and len(view._repr_html_()) < 250_000
    view.text.value = ""
    assert view.error is None and "characters" not in view.result.html


def test_markup_in_texts_and_tokens_stays_text():
    view = TokenizerView(wb.load_tokenizer("bytes").with_special_tokens([NASTY]), text=NASTY + "\ud800")
    view.allow_special.value = True
    view.vocabulary.query.value = "onerror"
    for markup in (view._repr_html_(), view.vocabulary.result.html):
        assert "<img" not in markup and NASTY in text_of(markup)


def test_bad_arguments_are_refused():
    with pytest.raises(wb.WorkbenchError, match="text must be a string"):
        TokenizerView("bytes", text=["a"])


def test_the_static_form_states_the_search_that_it_shows():
    view = TokenizerView("bytes")
    view.tabs.selected_index = 1
    view.vocabulary.query.value = "end"
    view.vocabulary.kind.value = "special"
    assert "Vocabulary · search for “end” · only special" in view._repr_html_()
