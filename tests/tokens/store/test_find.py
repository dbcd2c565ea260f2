"""A search finds what a search of the decoded documents finds, under any tokenizer, in any layout, at any cut."""

import json
import random
import re
import unicodedata

import numpy as np
import pandas as pd
import pytest
import tokenizers
from tokenizers import models, normalizers, pre_tokenizers, trainers

import mypkg as wb
from mypkg.tokens.store import find, ngrams, spelling
from mypkg.tokens.store.find import match_chunks
from mypkg.tokens.store.shards import ArrayShard

pytestmark = pytest.mark.filterwarnings("ignore::mypkg.core.errors.WorkbenchWarning")
BYTES = wb.load_tokenizer("bytes")
SERIAL = {"executor": wb.Serial()}
PARTS = [
    *"aaabb    \n.,",
    "ab",
    "aba",
    "Ab",
    "é",
    "É",
    "e\u0301",
    "猫",
    "ね",
    "🙂",
    "σ",
    "ς",
    "Σ",
    "k",
    "\u212a",
    "ß",
    "<s>",
]


def random_text(rng, most):
    return "".join(rng.choices(PARTS, k=rng.randint(0, most)))


def trained(kind):
    """A small tokenizer of each family. Only the first gives every text back."""
    rng = random.Random(0)
    texts = [random_text(rng, 60).replace("🙂", "") for _ in range(100)]
    options = {"vocab_size": 320, "special_tokens": ["</s>", "<unk>"], "show_progress": False}
    if kind == "wordpiece":
        tok = tokenizers.Tokenizer(models.WordPiece(unk_token="<unk>"))
        tok.normalizer = normalizers.BertNormalizer()
        tok.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        tok.train_from_iterator(texts, trainers.WordPieceTrainer(**options))
    elif kind == "sentencepiece":
        tok = tokenizers.Tokenizer(models.BPE(unk_token="<unk>", byte_fallback=True))
        tok.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
        tok.train_from_iterator(texts, trainers.BpeTrainer(**options))
        config = json.loads(tok.to_str())
        vocab = config["model"]["vocab"]
        vocab |= {f"<0x{byte:02X}>": len(vocab) + byte for byte in range(256)}
        tok = tokenizers.Tokenizer.from_str(json.dumps(config))
    else:
        tok = tokenizers.Tokenizer(models.BPE())
        tok.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        if kind == "nfc":
            tok.normalizer = normalizers.NFC()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        tok.train_from_iterator(texts, trainers.BpeTrainer(initial_alphabet=alphabet, **options))
    return wb.load_tokenizer(tok)


@pytest.fixture(scope="module", params=["byte-level", "nfc", "sentencepiece", "wordpiece"])
def tok(request):
    return trained(request.param)


@pytest.fixture
def tiny_cuts(monkeypatch):
    monkeypatch.setattr(spelling, "STRETCH_TOKENS", 61)
    monkeypatch.setattr(spelling, "CHUNK_TOKENS", 13)
    monkeypatch.setattr(find, "_MANY_MATCHES", 3)
    monkeypatch.setattr(find, "_USUAL_MATCHES", 2)


def store_of(texts, tok=BYTES, layout="index"):
    """The texts in three shards. Without an index, the shards end inside documents."""
    eos = [] if layout == "index only" else [tok.eos_id]
    is_first = layout.endswith("first")
    documents = [[*eos, *tok.encode(text)] if is_first else [*tok.encode(text), *eos] for text in texts]
    if layout.startswith("index"):
        shards = []
        for group in (documents[:2], documents[2:5], documents[5:]):
            ids = np.array([each for document in group for each in document], np.uint16)
            shards.append(ArrayShard("shard", ids, np.cumsum([0, *map(len, group)])))
    else:
        ids = np.array([each for document in documents for each in document], np.int32)
        shards = [ArrayShard("shard", part) for part in np.array_split(ids, 3)]
    return wb.TokenStore(shards, name="web", identity={}, tokenizer=tok, separator_first=is_first)


def places(sought, text, flags=0):
    return [found.start() for found in re.finditer(f"(?={re.escape(sought)})", text, flags)]


LAYOUTS = ["index", "index first", "index only", "separator", "separator first"]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_it_agrees_with_a_search_of_the_decoded_documents(tok, layout, tiny_cuts):
    rng = random.Random(layout)
    texts = [random_text(rng, 50) for _ in range(8)]
    texts[3] = ""
    store = store_of(texts, tok, layout)
    decoded = [tok.decode(tok.encode(text)) for text in texts]
    joined = "".join(decoded)  # so that some queries run across documents
    n_matches = 0
    for _ in range(25):
        start = rng.randrange(len(joined))
        query = joined[start : start + rng.choice([1, 2, 3, 5, 45])]
        ignore_case = rng.random() < 0.4
        found = store.find(query, limit=None, ignore_case=ignore_case)
        flags = re.IGNORECASE if ignore_case else 0
        is_wordpiece = spelling.spelling_of(tok).of(tok.eos_id).startswith(b" ")
        edge = " " if is_wordpiece and query.strip() else ""  # it drops spaces there, so an edge stands for one
        expected = [(text, at) for text in decoded for at in places(found.sought, edge + text + edge, flags)]
        assert found.count == len(found) == len(expected), query
        chunks = list(match_chunks(store, query, ignore_case=ignore_case))
        assert [row for chunk in chunks for row in chunk.tolist()] == found.tokens.tolist()
        assert store.find(query, limit=2, ignore_case=ignore_case).tokens.tolist() == found.tokens[:2].tolist()

        for (start, stop), (text, at) in list(zip(found.tokens.tolist(), expected, strict=True))[:20]:
            wanted = (edge + text)[at : at + len(found.sought)].encode()
            pieces = [tok.decoded_pieces[each] for each in store.tokens(start, stop)]
            assert wanted in b"".join(pieces)
            assert len(b"".join(pieces[1:-1])) <= len(wanted) - 2 or len(pieces) == 1  # it touches both ends
        if not is_wordpiece:  # whose text is not the decoded one
            origins = [(store.document_around(origin.position).text, origin.start, origin.end) for origin in found]
            assert origins == [(text, at, at + len(found.sought)) for text, at in expected], query
        n_matches += found.count
    assert n_matches > 50


def test_any_part_of_a_source_text_is_found_and_traced_to_it(tok, tmp_path):
    texts = ["Aba, abÉ  ab猫ね.\nσab k", "  bab Ab.aba ab", "abe\u0301 bb, ab"]
    store = wb.tokenize(wb.Corpus.from_texts(texts), tok, tmp_path / "web", **SERIAL)
    for number, text in enumerate(texts):
        for start, stop in [(start, start + n) for start in range(len(text)) for n in (2, 5) if start + n <= len(text)]:
            part = text[start:stop]
            if part != part.strip() or unicodedata.combining(part[0]) or text[stop : stop + 1] == "\u0301":
                continue
            own = [each for each in store.find(part) if each.document_id == store.document(number).id]
            assert any(each.start <= start and stop <= each.end <= stop + 3 for each in own), (part, own)


def test_a_lossy_tokenizer_says_what_was_matched_and_gives_the_sources_characters(tmp_path):
    store = wb.tokenize(wb.Corpus.from_texts(["BAB,  Abab 🙂"]), trained("wordpiece"), tmp_path / "web", **SERIAL)
    found = store.find("ab,Ab")
    assert found.sought == "ab , ab" and [each.text for each in found] == ["AB,  Ab"]
    assert "'ab , ab'" in repr(found) and "decode to" in found._repr_html_()
    with pytest.warns(wb.WorkbenchWarning, match="any unknown text matches"):
        assert store.find("☃").count == 1
    with pytest.raises(wb.WorkbenchError, match="drops all"):
        store.find("\x00")
    assert store_of(["ab"]).find("ab").notes == ()


def test_a_separator_is_no_text_but_a_special_token_inside_a_document_is(tiny_cuts):
    name = "<|endoftext|>"
    inside = [*BYTES.encode("x" * 12), BYTES.eos_id, *BYTES.encode(f"y{name}"), BYTES.eos_id]
    store = wb.TokenStore.from_ids([inside, [*BYTES.encode("z"), BYTES.eos_id]], BYTES)
    assert [each.start for each in store.find(name)] == places(name, store.document(0).text) == [12, 26]
    assert store.find(f"{name}z").count == 0


def test_take_and_a_character_that_was_cut_off():
    store = wb.TokenStore.from_ids([[*"猫".encode()[:2], *"猫 cat cat".encode()]], BYTES)
    assert [store.find(text).count for text in ("猫", "猫猫", "cat")] == [1, 0, 2]
    assert store.take(store.n_tokens - 1).find("cat").count == 1


def test_millions_of_matches_give_their_count_and_bounded_output():
    store = wb.TokenStore.from_ids(np.full(2_000_000, ord("a")), BYTES)
    found = store.find("aa")
    assert found.count == 1_999_999 and len(found) == 100
    assert len(repr(found)) < 3000 and "1,999,999" in found._repr_html_()
    sizes = [len(chunk) for chunk in match_chunks(store, "aa")]
    assert sum(sizes) == found.count and max(sizes) < 600_000
    assert store.find("a" * 10_000, limit=1).count == 1_990_001


def test_bad_input_is_refused():
    store = store_of(["a cat"])
    for text, message in [("", "is empty"), (["a"], "must be a str"), ("a" * 10_001, "limit is 10,000")]:
        with pytest.raises(wb.WorkbenchError, match=message):
            store.find(text)
        with pytest.raises(wb.WorkbenchError, match=message):
            match_chunks(store, text)
    with pytest.raises(wb.WorkbenchError, match="limit must be"):
        store.find("a", limit=-1)
    with pytest.raises(wb.WorkbenchError, match="needs a tokenizer"):
        wb.TokenStore.from_ids([1, 2]).find("a")
    for bad in (-1, 70_000):
        wrong = wb.TokenStore([ArrayShard("x", np.array([1, bad], np.int32))], name="x", identity={}, tokenizer=BYTES)
        with pytest.raises(wb.WorkbenchError, match="outside the tokenizer's vocabulary"):
            wrong.find("a")
    with pytest.raises(wb.WorkbenchError, match="at most 64"):
        store.overlap(["a"], ngram=65)


def test_matches_stay_text():
    found = store_of(["<img src=x> \x1b[2J cat"]).find("<img")
    assert "<img" not in found._repr_html_() and "\x1b" not in repr(found)


def test_other_tools_files(shared_data, hub):
    gpt2 = wb.load_tokenizer(hub("openai-community/gpt2"))
    folder = shared_data / "formats"
    texts = [gpt2.decode(each["ids"]) for each in json.loads((folder / "expected.json").read_text())["documents"]]
    for name in ("megatron/int32_text_document.bin", "datatrove", "nanogpt", "llmc", "cerebras", "dolma"):
        store = wb.open_tokens(folder / name, tokenizer=gpt2)
        for query in ("edger", "雨", "\r\n", texts[6], texts[0][-5:] + texts[1][:5]):
            expected = [at for text in texts for at in places(query, text)]
            assert [each.start for each in store.find(query)] == expected, (name, query)
        assert store.overlap([*texts, "The ledger was burnt"])["share"].tolist() == [1] * len(texts) + [0]


def test_workers_find_the_same(tmp_path, monkeypatch):
    monkeypatch.setattr(spelling, "STRETCH_TOKENS", 301)
    texts = [f"Page {number}: the cat sat on mat {number % 7}." for number in range(60)]
    store = wb.tokenize(wb.Corpus.from_texts(texts), BYTES, tmp_path / "web", **SERIAL)
    workers = {"executor": wb.Processes(2)}
    assert list(store.find("mat 3", **workers)) == list(store.find("mat 3", **SERIAL))
    assert store.find("the cat", limit=5, **workers).count == 60
    assert store.overlap(texts[::5], **workers).equals(store.overlap(texts[::5], **SERIAL))


def plain_words(text):
    folded = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold()).replace("\u0301", "")
    return re.findall(r"[猫ね]|[^\W猫ね]+", folded)


def plain_share(item, texts, n):
    words = plain_words(item)
    n = min(n, len(words))
    held = {tuple(each[i : i + n]) for each in map(plain_words, texts) for i in range(len(each))}
    return np.mean([tuple(words[i : i + n]) in held for i in range(len(words) - n + 1)]) if words else np.nan


@pytest.mark.parametrize("layout", LAYOUTS)
def test_overlap_agrees_with_sets_of_words(tok, layout, tiny_cuts, monkeypatch):
    monkeypatch.setattr(ngrams, "_LEAD_TOKENS", 90)
    rng = random.Random(layout)
    texts = [random_text(rng, 150).replace("🙂", "") for _ in range(8)]
    joined = "".join(texts)
    items = [joined[start : start + rng.randint(1, 40)] for start in rng.sample(range(len(joined)), 60)]
    items += [random_text(rng, 30).replace("🙂", "") for _ in range(30)]
    store = store_of(texts, tok, layout)
    frame = store.overlap(items, ngram=4)
    expected = [plain_share(item, texts, 4) for item in items]
    np.testing.assert_allclose(frame["share"], expected)
    assert {0, 1} < set(expected)
    assert frame["position"].notna().tolist() == [share > 0 for share in expected]


def test_a_word_that_a_chunk_cuts_is_not_two(tiny_cuts, monkeypatch):
    monkeypatch.setattr(ngrams, "_LEAD_TOKENS", 20)
    store = store_of(["category " * 40], layout="separator")
    parts = ["category"[:cut] for cut in range(1, 8)] + ["category"[cut:] for cut in range(1, 8)]
    assert store.overlap([*parts, "category"])["share"].tolist() == [0] * 14 + [1]


def test_overlap_of_a_task_says_where_and_finds_a_question_without_its_answer():
    records = [
        {"query": "Which gas do plants take from the air?", "choices": ["oxygen", "carbon dioxide"], "gold": 1},
        {"query": "How many legs has a spider?", "choices": ["eight", "six"], "gold": 0},
        {"query": "猫は何を食べますか", "choices": ["さかな", "いし"], "gold": 0},
        {"query": "What is the capital of Peru?", "choices": ["Lima", "Quito"], "gold": 0},
    ]
    pages = [
        "Intro.",
        "1. WHICH gas do plants\ntake from the air — Carbon-dioxide!",
        "How many legs has a spider? a) six",
    ]
    store = store_of([*pages, "では猫は何を食べますか。さかなです"])
    frame = store.overlap(wb.read_task(records))
    assert frame["share"].tolist() == [1, 0, 1, 0] and frame["question_share"].tolist() == [1, 1, 1, 0]
    assert frame["id"].tolist() == [item.id for item in wb.read_task(records).items]
    assert [store.document_at(int(position)) for position in frame["position"][:3]] == [1, 2, 3]
    assert frame["position"][0] == store.find("WHICH")[0].position
    corpus = wb.Corpus.from_texts([pages[1], "Nothing like it"])
    assert store.overlap(corpus)["share"].tolist() == [1, 0]
    assert len(store.overlap([])) == 0


def test_an_item_that_cannot_be_sought_is_not_called_clean_or_leaked():
    store = store_of(["ab жук ab"], trained("wordpiece"))
    with pytest.warns(wb.WorkbenchWarning, match="2 of the 3 items could not be sought"):
        frame = store.overlap(["кот", "?!", "ab"])
    assert frame["share"].isna().tolist() == [True, True, False]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_documents_edge_stands_for_a_space_that_was_dropped_there(layout, tiny_cuts):
    tok = trained("wordpiece")
    texts = [f"{'ab ' * (number % 7)}{'k' if number % 5 else 'kab'}\n" for number in range(150)]
    store = store_of(texts, tok, layout)
    for query, word in [("k\n", "k"), (" k ", "k"), ("\nab ", "ab"), (" kab\n", "kab")]:
        found = store.find(query, limit=None)
        assert found.count == sum(text.split().count(word) for text in texts), query
        assert np.concatenate(list(match_chunks(store, query))).tolist() == found.tokens.tolist()


@pytest.mark.parametrize("name", ["google-bert/bert-base-uncased", "google-t5/t5-small"])
def test_pasted_text_is_found_at_a_documents_edges(name, hub, tmp_path):
    texts = ["The harbour office kept a ledger.\n", " Indented start.", "Unindented starts"]
    store = wb.tokenize(wb.Corpus.from_texts(texts), wb.load_tokenizer(hub(name)), tmp_path / "web", **SERIAL)
    for text in texts[:2]:
        assert [each.text.strip() for each in store.find(text)] == [text.strip()]
    assert store.find(" indented starts\n").count == store.find("Unindented start\n").count == 0


def test_sentencepieces_mark_is_sought_as_the_space_that_it_becomes():
    store = store_of(["ab▁ba bb", "b"], trained("sentencepiece"))
    found = [store.find(text) for text in ("▁b", "▁", "a▁")]
    assert [(each.sought, each.count) for each in found] == [(" b", 2), (" ", 2), ("a ", 1)]


def test_the_unknown_token_is_no_word(hub):
    store = store_of(["The bread rose 🎉 today."], wb.load_tokenizer(hub("google-bert/bert-base-uncased")))
    with pytest.warns(wb.WorkbenchWarning, match="1 of the items that were found have characters"):
        frame = store.overlap(["The bread rose 🦖 today.", "The bread rose unk today", "The bread rose today"])
    assert frame["share"].tolist() == [1, 0, 1]  # as with any tokenizer, since a symbol is no word


QUIZ = {
    "Which gas do plants take in?": "Carbon dioxide",
    "How many legs has a spider?": "Eight",
    "Who hunts at night?": "Owls",
}


@pytest.mark.parametrize(
    ("form", "n_items"),
    [("Question: {}", 1), ("Q: {}\nA:", 1), ("Question: {} Answer: ", 3), ("Think hard. {} The answer is", 3)],
)
def test_labels_hide_no_item_whether_or_not_the_store_has_them(form, n_items):
    pairs = list(QUIZ.items())[:n_items]
    task = wb.read_task(
        [{"query": form.format(query), "choices": [answer, "No"], "gold": 0} for query, answer in pairs]
    )
    for stored in ("{}", form):
        frame = store_of([f"{stored.format(query)} {answer}." for query, answer in pairs]).overlap(task)
        assert frame["share"].tolist() == [1] * n_items and frame["leaked"].all()
    assert not store_of([f"{form.format('Why?')} {answer}." for _, answer in pairs]).overlap(task)["leaked"].any()


def test_words_that_all_items_share_stay_if_they_are_the_question():
    capitals = {"Peru": "Lima", "Cuba": "Havana", "Mali": "Bamako"}
    records = [
        {"query": f"Name the capital of {land}", "choices": [city, "No"], "gold": 0} for land, city in capitals.items()
    ]
    frame = store_of(["Flights: Peru, Lima. Name the capital of Cuba: Havana"]).overlap(wb.read_task(records))
    assert frame["leaked"].tolist() == [False, True, False]


def test_overlap_takes_any_texts_but_no_table():
    store = store_of(["a cat sat"])
    texts = ["cat sat", "dog sat"]
    for items in (pd.Series(texts, index=[7, 3]), np.array(texts), iter(texts)):
        assert store.overlap(items).equals(store.overlap(texts))
    for items in (pd.DataFrame({"cat": texts}), {"cat": "sat"}, pd.Series(["cat", None]), 3):
        with pytest.raises(wb.WorkbenchError, match="list of texts"):
            store.overlap(items)
