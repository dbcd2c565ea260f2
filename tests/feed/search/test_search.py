"""`find` and `attribute`, judged by a replay of every row."""

import pickle
import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mypkg as wb
from mypkg.feed import rows as rows_module
from mypkg.feed.branch_batches import restore_phases
from mypkg.feed.objectives.base import Role
from mypkg.feed.restore import save_batches
from mypkg.feed.search import attribution, feedings
from mypkg.tokens.store import spelling
from tests.feed.samples import OBJECTIVES, batches_of, named_tokenizer, store_of, texts, tokenizer

BYTES = tokenizer("bytes")
PHRASE = "the keeper counted nine boats at dawn"


@dataclass(frozen=True)
class Backwards(wb.Objective):
    """An objective of a user's own, whose last target lies before its inputs."""

    def build(self, windows):
        positions = np.arange(windows.seq_len + 1)
        origins = np.maximum(windows.lengths[:, None] - 1 - positions, 0)
        ids = np.take_along_axis(windows.tokens, origins, axis=1)
        targets = np.where(positions[1:] < windows.lengths[:, None], ids[:, 1:], -100)
        lengths = np.minimum(windows.lengths, windows.seq_len)
        return wb.Rows(ids[:, :-1].copy(), targets, origins[:, :-1], lengths=lengths)


def planted(n, seed):
    return [text + f" {PHRASE} ok" * (i % 3 == 0) for i, text in enumerate(texts(n, 12, seed))]


DOCUMENTS = {"a": planted(9, 0), "b": planted(5, 1), "c": planted(4, 2)}
STORES = {name: store_of(documents, BYTES, name) for name, documents in DOCUMENTS.items()}
DATA = [
    STORES["a"],
    STORES["a"].take(500),
    wb.Mix(STORES, weights=[5, 3, 1]),
    wb.Mix(STORES, weights=[1, 0, 2], stages={400: [0, 1, 1], 401: [1, 1, 1], 1500: [3, 1, 0]}),
]
PACKINGS = [
    {},
    {"isolate_documents": True},
    {"packing": "documents"},
    {"packing": "documents", "isolate_documents": True},
    {"packing": "documents", "long_documents": "truncate", "one_per_row": True},
]


@st.composite
def any_batches(draw):
    return batches_of(
        draw(st.sampled_from(DATA)),
        draw(st.sampled_from([*OBJECTIVES, wb.FIM(1, cut="token"), Backwards()])),
        seq_len=draw(st.sampled_from([32, 57])),
        batch_size=draw(st.integers(1, 3)),
        seed=draw(st.integers(0, 9)),
        order=draw(st.sampled_from(["shuffle", "sequential", "random"])),
        **draw(st.sampled_from(PACKINGS)),
    )


def replay(batches, steps):
    """For each row: its step, its index, its trace, and the positions of its inputs, its targets and what it hides."""
    for step in range(steps):
        phase = batches.of_step(step)
        objective = phase.objective
        for row in range(phase.batch_size):
            traced = batches.traced_row(step, row)
            window = np.concatenate([np.arange(*each) for each in traced.ranges])
            inputs = traced.store_positions
            if isinstance(objective, wb.FIM):
                windows, _ = phase.stream.windows(np.array([phase.row_number(step, row)]))
                origin = objective.rearrange(windows).origins[0, -1]
                last = window[origin] if origin >= 0 else -1
            else:
                last = window[0 if isinstance(objective, Backwards) else -1]
                if isinstance(objective, wb.PrefixLM):
                    last = window[-1 - traced.rows.trimmed[0]]
            targets = inputs if isinstance(objective, wb.MLM) else np.append(inputs[1:], last)
            targets = targets[traced.rows.targets[0] != -100]
            is_denoised = (traced.rows.all_roles() == Role.SENTINEL).any()
            hidden = targets if is_denoised or isinstance(objective, wb.MLM) else targets[:0]
            yield step, row, traced, inputs, set(targets.tolist()), set(hidden.tolist())


def byte_matches(store, text):
    data = np.minimum(store.tokens(), 255).astype(np.uint8).tobytes()
    sought = text.encode()
    return [range(at, at + len(sought)) for at in range(len(data)) if data.startswith(sought, at)]


def replayed_lines(batches, steps, text):
    lines = []
    for step, row, traced, inputs, targets, hidden in replay(batches, steps):
        window = [position for each in traced.ranges for position in range(*each)]
        lost = set(window) - set(inputs.tolist()) - targets
        shared = set(window[len(window) - batches.of_step(step).stream.layout.overlap :])
        for match in byte_matches(traced.store, text):
            held = set(match) & set(window)
            if held:
                first = min(held & set(inputs.tolist()), default=None)
                line = {
                    "step": step,
                    "row": row,
                    "pos": None if first is None else inputs.tolist().index(first),
                    "source": traced.source,
                    "document_id": traced.store.document_around(match.start).id,
                    "scored": bool(held & targets),
                    "masked": bool(held & hidden),
                    "cut": held != set(match) or bool(held & lost & shared),
                    "trimmed": bool(held & lost - shared),
                    "tokens": len(match),
                    "tokens_fed": len(held - lost),
                    "tokens_scored": len(held & targets),
                    "position": match.start,
                }
                lines.append(line)
    return lines


@settings(max_examples=150)
@given(any_batches(), st.integers(0, 30), st.sampled_from([PHRASE, "nine", "é", "o", "Doc 1 "]))
def test_find_agrees_with_a_replay(batches, steps, text):
    found = batches.find(text, steps=steps)
    expected = replayed_lines(batches, steps, text)
    assert found.to_dict("records") == expected
    stored = {(name, match.start) for name, store in batches.stores.items() for match in byte_matches(store, text)}
    unfed = stored - {(line["source"], line["position"]) for line in expected}
    assert (found.n_matches, found.n_feedings, found.n_unfed) == (len(stored), len(expected), len(unfed))
    assert set(zip(found.unfed["source"], found.unfed["position"], strict=True)) <= unfed


def test_the_replay_meets_every_outcome():
    lines = pd.DataFrame(
        line
        for objective in (wb.FIM(1), wb.MLM())
        for line in replayed_lines(batches_of(STORES["a"], objective, seq_len=32, batch_size=2), 30, "er")
    )
    assert lines[["scored", "masked", "cut", "trimmed"]].nunique().eq(2).all() and lines["pos"].isna().any()


@pytest.mark.parametrize("order", ["shuffle", "random"])
def test_a_limit_keeps_the_earliest_however_the_work_is_cut(order, monkeypatch):
    batches = batches_of(DATA[2], wb.UL2(), seq_len=32, batch_size=3, order=order, packing="documents")
    whole = batches.find("e", steps=80)
    monkeypatch.setattr(rows_module, "_COUNTS_AT_ONCE", 16)
    monkeypatch.setattr(feedings, "_MATCHES_AT_ONCE", 8)
    monkeypatch.setattr(spelling, "STRETCH_TOKENS", 200)
    with pytest.warns(wb.WorkbenchWarning, match="Only the earliest 25"):
        some = batches.find("e", steps=80, limit=25)
    assert some.to_dict("records") == whole.head(25).to_dict("records")
    assert batches.find("e", steps=80, limit=None).equals(whole) and "limit" not in some.summary
    assert (some.n_feedings, some.is_complete, whole.is_complete) == (len(whole), False, True)
    assert "Only the earliest 25" in some._repr_html_() and repr(pickle.loads(pickle.dumps(some))) == repr(some)


def test_a_branch_has_the_steps_of_each_phase(tmp_path):
    each = [
        batches_of(STORES["a"], seq_len=32, batch_size=2),
        batches_of(DATA[2], seq_len=57, batch_size=3, order="random"),
        batches_of(STORES["b"], seq_len=40, batch_size=1, packing="documents"),
    ]
    saved = [save_batches(batches, tmp_path) for batches in each]
    phases = [{"first_step": step, "batches": one} for step, one in zip([0, 7, 15], saved, strict=True)]
    branch = restore_phases(phases, tmp_path)
    for steps in (5, 7, 12, 30):
        found = branch.find(PHRASE, steps=steps)
        assert found.to_dict("records") == replayed_lines(branch, steps, PHRASE)
        assert (found.steps, found.n_matches) == (steps, 7)  # a store that two phases share counts once
    assert branch.attribute(PHRASE, steps=30).spans[0].feedings.steps == 30


def test_rows_count_over_all_ranks_and_a_late_step_is_exact():
    batches = batches_of(DATA[3], seq_len=57, batch_size=4)
    found = batches.find("Doc 3 ", steps=3000)
    assert found["step"].max() > 2990
    for line in found[~found["cut"]].tail(5).itertuples():
        rank, row = divmod(line.row, 2)
        assert BYTES.decode(batches.get(line.step, rank, 2).inputs[row, line.pos :][:5]) == "Doc 3"


def test_fim_hides_no_token_that_it_tokenized_anew(request):
    tok = named_tokenizer("gpt2", request)
    store = store_of([f"Incomprehensibilities notwithstanding {i}" for i in range(60)], tok)
    batches = batches_of(store, wb.FIM(1), seq_len=40, batch_size=2, packing="documents")
    found = batches.find("omprehensibilities notwithstandin", steps=4 * len(batches))
    assert len(found) > 200 and not found[["masked", "cut", "trimmed"]].any(axis=None)
    assert found["tokens_scored"].equals(found["tokens"])


def test_bad_arguments_are_refused():
    batches = batches_of(STORES["a"], seq_len=32, batch_size=2)
    for call, message in [
        (lambda: batches.find("", steps=1), "is empty"),
        (lambda: batches.find(["a"], steps=1), "must be a str"),
        (lambda: batches.find("a", steps=-1), "steps must be"),
        (lambda: batches.find("a", steps=1, limit=0), "limit must be"),
        (lambda: batches.attribute(" \n", steps=1), "is empty"),
        (lambda: batches.attribute("é" * 30_000, steps=1), "the limit is"),
        (lambda: batches.attribute("a", steps=1, min_bytes=0), "min_bytes must be"),
        (lambda: replace(batches, data=wb.TokenStore.from_ids(range(99))).attribute("a", steps=1), "needs a tokenizer"),
    ]:
        with pytest.raises(wb.WorkbenchError, match=message):
            call()


def fed_texts(batches, steps):
    """The unbroken stretches of text that a replay feeds, as bytes."""
    is_fed = {name: np.zeros(store.n_tokens, bool) for name, store in batches.stores.items()}
    for _, _, traced, inputs, targets, _ in replay(batches, steps):
        is_fed[traced.source][[position for position in {*inputs.tolist(), *targets} if position >= 0]] = True
    joined = [np.where(is_fed[name], np.minimum(store.tokens(), 255), 255) for name, store in batches.stores.items()]
    return b"\xff".join(ids.astype(np.uint8).tobytes() for ids in joined)


@st.composite
def collages(draw):
    documents = [document for each in DOCUMENTS.values() for document in each]
    pieces = draw(st.lists(st.tuples(st.sampled_from(documents), st.integers(0, 20), st.integers(5, 90)), max_size=4))
    return "#" + "".join(document[start : start + length] for document, start, length in pieces) + PHRASE[:25]


@settings(max_examples=60)
@given(any_batches(), st.integers(1, 20), collages(), st.sampled_from([6, 20]))
def test_attribute_agrees_with_a_replay(batches, steps, text, min_bytes):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(spelling, "STRETCH_TOKENS", 300)
        patch.setattr(spelling, "CHUNK_TOKENS", 70)
        patch.setattr(attribution, "_WINDOWS_PER_REGION", 20)
        spans = batches.attribute(text, steps=steps, min_bytes=min_bytes).spans
    fed = fed_texts(batches, steps)

    def longest_fed(part):
        longest = 0
        for start in range(len(part)):
            end = start
            while end < len(part) and part[start : end + 1].encode() in fed:
                end += 1
            longest = max(longest, len(part[start:end].encode().strip()))
        return longest

    lengths = [len(span.text.encode()) for span in spans]
    assert max(lengths, default=0) == (longest_fed(text) if longest_fed(text) >= min_bytes else 0)
    edges = [0, *(edge for span in spans for edge in (span.start, span.end)), len(text)]
    assert edges == sorted(edges) and all(length >= min_bytes for length in lengths)
    assert all(longest_fed(text[start:end]) < min_bytes for start, end in zip(edges[::2], edges[1::2], strict=True))
    for span in spans:
        assert span.text == text[span.start : span.end] == span.origin.text and span.text.encode() in fed
        assert span.n_copies >= len(re.findall(b"(?=%s)" % re.escape(span.text.encode()), fed)) > 0
        for line in span.fed.head(2).itertuples():
            origin = batches.trace(line.step, line.row, line.pos)
            assert (origin.source, origin.document_id) == (span.origin.source, span.origin.document_id)


@pytest.mark.parametrize("name", ["gpt2", "llama", "bert"])
def test_attribute_finds_a_span_however_it_was_tokenized(name, request):
    tok = named_tokenizer(name, request)
    documents = [f"Line {i} is filler." for i in range(40)]
    documents[9] = "Unquestionably the Lighthouse keeper counted nineteen boats."
    batches = batches_of(store_of(documents, tok), seq_len=16, batch_size=1, order="sequential")
    text = "<b>Xquestionably the Lighthouse keeper counted nineteen bottles"
    result = batches.attribute(text, steps=len(batches))
    (span,) = result.spans
    assert "the Lighthouse keeper counted nineteen" in span.text and span.origin.record == 10
    assert span.text == "questionably the Lighthouse keeper counted nineteen bo" or name == "bert"
    assert span.origin.text.lower().endswith(span.text.lower()) and bool(result.notes) == (name == "bert")
    assert "<b>X" not in result._repr_html_() and not batches.attribute(text, steps=1).spans


def test_no_span_crosses_documents_that_only_an_index_divides():
    store = wb.TokenStore.from_ids([BYTES.encode(text) for text in ("the tide rose over", " the harbour wall")], BYTES)
    result = batches_of(store, seq_len=2, batch_size=1).attribute(
        "the tide rose over the harbour", steps=20, min_bytes=8
    )
    assert result.table()[["text", "document_id"]].values.tolist() == [
        ["the tide rose over", "ids:1"],
        ["the harbour", "ids:2"],
    ]


@pytest.mark.parametrize("packing", ["concat", "documents"])
def test_another_tools_file_with_leading_separators_and_no_index(packing, tmp_path):
    ids = np.concatenate([[BYTES.eos_id, *BYTES.encode(text)] for text in DOCUMENTS["a"]])
    ids.astype(np.uint16).tofile(tmp_path / "train.bin")
    store = wb.open_tokens(tmp_path / "train.bin", tokenizer=BYTES)
    assert store.separator_first
    batches = batches_of(store, seq_len=32, batch_size=2, packing=packing)
    for text in ("Doc", "ok"):
        assert batches.find(text, steps=25).to_dict("records") == replayed_lines(batches, 25, text) != []
    assert [span.origin.record for span in batches.attribute("".join(DOCUMENTS["a"][5:7]), steps=99).spans] == [6, 7]


def test_workers_give_the_same_results(tmp_path, monkeypatch):
    store = wb.tokenize(wb.Corpus.from_texts(planted(30, 5)), BYTES, tmp_path / "store", executor=wb.Serial())
    batches = batches_of(store, wb.FIM(), seq_len=64, batch_size=2, packing="documents")
    monkeypatch.setattr(spelling, "STRETCH_TOKENS", 500)
    text = " ".join(planted(30, 5)[::4])
    results = [
        (batches.attribute(text, steps=12, executor=each).table(), batches.find(PHRASE, steps=12, executor=each))
        for each in (wb.Serial(), wb.Processes(2))
    ]
    assert all(len(ours) > 2 and ours.equals(theirs) for ours, theirs in zip(*results, strict=True))


@pytest.mark.parametrize("order", ["shuffle", "random"])
def test_attribute_names_the_copy_that_was_fed_first_and_counts_all(order, monkeypatch):
    monkeypatch.setattr(spelling, "STRETCH_TOKENS", 300)
    monkeypatch.setattr(spelling, "CHUNK_TOKENS", 70)
    monkeypatch.setattr(attribution, "_COPIES_AT_ONCE", 5)
    stores = {name: store_of([f"page {i}: {PHRASE}. Filler." for i in range(20)], BYTES, name) for name in "ab"}
    stores["b"] = stores["b"].take(stores["b"].n_tokens - 1)
    batches = batches_of(wb.Mix(stores), seq_len=64, batch_size=1, order=order, packing="documents")
    result = batches.attribute(PHRASE, steps=400)
    found = batches.find(PHRASE, steps=400)
    columns = ["source", "document_id", "step", "row", "pos"]
    assert result.table()[columns].values.tolist() == found[columns].head(1).values.tolist()
    n_copies = found.n_matches - found.n_unfed
    assert result.table()["copies"].tolist() == [n_copies] and f"the earliest of {n_copies})" in repr(result)


def test_a_span_has_all_its_steps_and_says_if_no_row_held_it_whole():
    batches = batches_of(store_of([f"So {PHRASE}.", "Filler. " * 9], BYTES), seq_len=16, batch_size=1)
    result = batches.attribute(PHRASE, steps=600)
    steps = sorted(set(batches.find(PHRASE, steps=600).dropna(subset="pos")["step"]))
    assert result.spans[0].steps == steps and len(steps) > 100
    said = f"whole in no row, but fed in parts at {len(steps)} steps from {steps[0]} to {steps[-1]}"
    assert said in repr(result) and said in result._repr_html_() and result.table()["whole_step"].isna().all()


def test_a_row_with_a_few_tokens_of_one_copy_does_not_hide_a_whole_one_after_it():
    store = store_of([f"page {i}: {PHRASE}." + " filler" * 20 for i in range(40)], BYTES)
    n_earlier_parts = 0
    for seed in range(8):
        batches = batches_of(store, seq_len=64, batch_size=1, seed=seed)
        found = batches.find(PHRASE, steps=100)
        first = found[found["tokens_fed"] == found["tokens"]].iloc[0]
        (span,) = batches.attribute(PHRASE, steps=100).spans
        assert (span.origin.document_id, span.whole_step) == (first["document_id"], first["step"])
        n_earlier_parts += first["step"] > found["step"][0]
    assert n_earlier_parts > 0
