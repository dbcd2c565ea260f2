"""An origin leads to whole characters of the right text, and says when that is not the text which was read."""

import dataclasses
import json
import unicodedata
from pathlib import Path

import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

import mypkg as wb
from mypkg.text.stages import Filter
from mypkg.tokens.store import manifest
from mypkg.views.batches.row import source_html

BYTES = wb.load_tokenizer("bytes")
PAGE = "Menu\n" + "".join(f"  This is sentence number {n} of the page.\n" for n in range(8))


@dataclasses.dataclass(frozen=True)
class OwnC4(wb.C4Quality):
    pass


def without_menu(document):
    return document.text.removeprefix("Menu\n")


CORPUS = wb.Corpus.from_texts([PAGE, PAGE + "The end of it all."])
CASES = {
    "none": (CORPUS, ()),
    "only drops": (CORPUS.filter(wb.Length(1), lambda document: True).dedup(wb.Exact()).take(2), ()),
    "a vouched filter": (CORPUS.filter(lambda document: True, version=1), ()),
    "map": (CORPUS.map(without_menu), ("map",)),
    "a vouched map": (CORPUS.map(without_menu, version=1), ("map",)),
    "C4": (CORPUS.filter(wb.C4Quality()), ("C4Quality",)),
    "a subclass": (CORPUS.filter(OwnC4()), ("OwnC4",)),
    "a vouched subclass": (CORPUS.filter(OwnC4(), version=1), ("OwnC4",)),
}


@pytest.mark.parametrize(("corpus", "stages"), CASES.values(), ids=CASES)
def test_an_origin_says_whether_its_offsets_fit_the_original(tmp_path, corpus, stages):
    wb.tokenize(corpus, BYTES, tmp_path / "pages")
    store = wb.open_tokens(tmp_path / "pages")
    assert store.rewritten_by == store.take(50).rewritten_by == stages
    batches = wb.Batches(wb.Mix({"web": store}), seq_len=64, batch_size=2)
    for origin in [store.origin(3), batches.trace(0, 1, 9), *batches.documents(0, 1)]:
        text = store.document_around(origin.position).text
        assert text[origin.start : origin.end] == origin.text
        assert origin.rewritten == (text != corpus.original(origin.document_id).text)
        assert ("rewritten=True" in repr(origin)) == bool(stages)
    shown = source_html(batches.traced_row(0, 1), 9, batches.trace(0, 1, 9))
    assert ("rewritten" in shown) == ("rewritten" in store._repr_html_()) == bool(stages)


def test_each_built_in_filter_that_rewrites_is_listed():
    classes = [getattr(wb, name) for name in dir(wb) if name[0].isupper()]
    filters = [kind for kind in classes if isinstance(kind, type) and issubclass(kind, Filter)]
    rewriting = {kind.__name__ for kind in filters if kind.rewrite is not Filter.rewrite}
    assert rewriting == set(manifest._REWRITING_FILTERS)


def test_the_recipes_of_the_release_tell_too():
    samples = Path(__file__).parents[2] / "promises/samples/0.1"
    assert not wb.open_tokens(samples / "notes").origin(0).rewritten  # two filters, a dedup and a split
    stages = [  # as that release wrote them
        {"filter": "C4Quality", "min_sentences": 5},
        {"map": {"function": "def strip(d):\n    return d.text.strip()", "reads": {}}},
        {"map": {"name": "strip", "version": "2"}},
    ]
    assert manifest.rewriting_stages({"corpus": {"stages": stages}}) == ("C4Quality", "map")


def normalising(normalizer):
    reference = tokenizers.Tokenizer.from_str(json.dumps(BYTES.definition.config()))
    reference.normalizer = normalizer
    return wb.load_tokenizer(reference)


NFC = normalising(tokenizers.normalizers.NFC())
NFKC = normalising(tokenizers.normalizers.NFKC())
UNACCENTED = normalising(tokenizers.normalizers.BertNormalizer(handle_chinese_chars=False))


def test_of_other_tools_files_only_those_that_name_a_source_can_differ_from_it(shared_data, hub):
    gpt2 = hub("openai-community/gpt2")
    assert wb.open_tokens(shared_data / "formats/dolma", tokenizer=gpt2).origin(0).rewritten
    assert not wb.open_tokens(shared_data / "formats/nanogpt", tokenizer=gpt2).origin(0).rewritten


def test_a_trace_in_decomposed_text_gives_whole_characters(tmp_path):
    accented, syllable = (unicodedata.normalize("NFD", character) for character in "é한")
    store = wb.tokenize(wb.Corpus.from_texts([accented + syllable + "!"]), NFC, tmp_path / "store")
    expected = [accented] * 2 + [syllable] * 3 + ["!"]
    assert [store.origin(position).text for position in range(6)] == expected
    batches = wb.Batches(store, seq_len=5, batch_size=1)
    assert [batches.trace(0, 0, pos).text for pos in range(5)] == expected[:5]
    assert batches.documents(0, 0)[0].text == accented + syllable + "!"


CHARACTERS = [unicodedata.normalize("NFD", character) for character in "aé한가ệガǻ中"] + ["e\u0301\u0323", "é", " "]


@pytest.mark.parametrize("tok", [NFC, NFKC, UNACCENTED], ids=["NFC", "NFKC", "accents dropped"])
@given(st.lists(st.sampled_from(CHARACTERS), min_size=1, max_size=12))
def test_the_tokens_of_each_character_span_all_of_it_and_nothing_else(tok, characters):
    spans = tok.spans("".join(characters))
    first_token = 0
    start = 0
    for character in characters:
        own = spans[first_token : first_token + len(tok.encode(character))]
        assert (own.min(), own.max()) == (start, start + len(character))
        first_token += len(own)
        start += len(character)
    assert first_token == len(spans)
