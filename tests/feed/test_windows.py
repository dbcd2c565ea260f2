from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mypkg as wb
from mypkg.core.files import cache_folder
from tests.feed.samples import OBJECTIVES, batches_of, store_of, texts, tokenizer, windows_and_rows


def numbered(sizes):
    """A store whose ids are their own positions plus one, and its documents."""
    documents = np.split(np.arange(sum(sizes)) + 1, np.cumsum(sizes)[:-1])
    return wb.TokenStore.from_ids(documents), documents


@given(sizes=st.lists(st.integers(2, 40), min_size=1, max_size=30), seq_len=st.integers(2, 20), alone=st.booleans())
def test_splitting_makes_each_token_a_target_once_and_cuts_only_long_documents(sizes, seq_len, alone):
    store, documents = numbered(sizes)
    batches = wb.Batches(
        store, seq_len=seq_len, batch_size=1, packing="documents", one_per_row=alone, isolate_documents=True
    )
    rows = [batch.targets[0][batch.targets[0] > 0] for batch in batches]
    assert sorted(np.concatenate(rows)) == [token for document in documents for token in document[1:]]
    for document in documents:
        holding = [row for row in rows if np.isin(document, row).any()]
        assert len(holding) == 1 or len(document) > seq_len + 1
        assert not alone or all(np.isin(row, document).all() for row in holding)


def test_truncating_keeps_the_start_and_the_audit_counts_the_rest():
    store, _ = numbered([30, 4, 5])
    batches = wb.Batches(
        store, seq_len=9, batch_size=2, packing="documents", long_documents="truncate", order="sequential"
    )
    assert batches[0].inputs.tolist() == [list(range(1, 10)), list(range(31, 40))]
    audit = batches.audit()
    assert audit.sources["ids"].never_seen == 20 and any("truncated" in warning for warning in audit.warnings)


def test_padding_is_not_scored_when_it_equals_the_end_id():
    tok = tokenizer("bytes")
    batch = wb.Batches(store_of(["ab", "cde"], tok), seq_len=16, batch_size=2, packing="documents", one_per_row=True)[0]
    assert (batch.inputs[:, -1] == tok.eos_id).all()
    assert Counter(batch.targets.ravel()) == {-100: 27, tok.eos_id: 2, 98: 1, 100: 1, 101: 1}


def test_best_fit_leaves_little_padding():
    store = store_of(texts(500), tokenizer("bytes"))
    assert wb.Batches(store, seq_len=512, batch_size=4, packing="documents").audit().padded < 0.02


@pytest.mark.parametrize("objective", OBJECTIVES, ids=repr)
@pytest.mark.parametrize("packing", ["concat", "documents"])
def test_an_isolated_segment_holds_one_document(objective, packing):
    store = store_of(texts(200, longest=10), tokenizer("bytes"))
    batches = batches_of(store, objective, seq_len=128, batch_size=16, packing=packing, isolate_documents=True)
    windows, rows = windows_and_rows(batches, 0)
    batch = batches[0]
    documents = np.cumsum(windows.ends, axis=1) - windows.ends
    origins = rows.all_origins()
    assert batch.segments.max() >= 2
    for row in range(16):
        text = origins[row] >= 0
        pairs = set(zip(batch.segments[row, text], documents[row, origins[row, text]], strict=True))
        assert len(pairs) == len({segment for segment, _ in pairs}) == len({document for _, document in pairs})
        for segment in np.unique(batch.segments[row]):
            positions = batch.positions[row, batch.segments[row] == segment]
            assert positions.tolist() == list(range(len(positions)))
    if packing == "documents":
        assert batches.audit().trimmed == 0


def test_documents_known_only_from_an_index_are_isolated():
    store, _ = numbered([3, 4, 2, 9])
    batch = wb.Batches(store, seq_len=8, batch_size=1, order="sequential", isolate_documents=True)[0]
    assert batch.segments.tolist() == [[0, 0, 0, 1, 1, 1, 1, 2]]
    assert batch.targets.tolist() == [[2, 3, -100, 5, 6, 7, -100, 9]]


def test_the_index_is_cached_and_is_rebuilt_if_cut_off_or_out_of_reach(tmp_path, monkeypatch):
    store = wb.tokenize(wb.Corpus.from_texts(texts(50)), tokenizer("bytes"), tmp_path / "store")

    def first():
        return wb.Batches(store, seq_len=200, batch_size=4, packing="documents")[0].inputs.tolist()

    expected = first()
    (index,) = (cache_folder() / "packing").iterdir()
    written = index.stat().st_mtime_ns
    content = index.read_bytes()
    assert first() == expected and index.stat().st_mtime_ns == written
    index.write_bytes(content[:200])
    assert first() == expected and index.read_bytes() == content
    monkeypatch.setenv("WORKBENCH_CACHE", str(index))  # a file, so nothing can be written below it
    assert first() == expected


@pytest.mark.filterwarnings("ignore:.*tokenizer is not known")
@pytest.mark.parametrize("name", [None, "bytes"])
def test_a_separator_other_than_the_end_id_ends_documents(tmp_path, name):
    np.array([97, 98, 0, 99, 100, 101, 0] * 9, np.uint16).tofile(tmp_path / "ids.bin")
    store = wb.open_tokens(tmp_path / "ids.bin", tokenizer=name and tokenizer(name), dtype="uint16", separator=0)
    batches = wb.Batches(store, seq_len=8, batch_size=1, order="sequential", isolate_documents=True)
    assert batches[0].segments.tolist() == [[0, 0, 0, 1, 1, 1, 1, 2]]
    if name:
        rows = windows_and_rows(batches_of(store, wb.FIM(1), seq_len=30, batch_size=1, order="sequential"), 0)[1]
        assert rows.inputs[0].tolist().index(0) == 5 and rows.roles[0, 5] == 0, "three markers, two letters, the end"


@pytest.mark.filterwarnings("ignore:.*tokenizer is not known")
@pytest.mark.parametrize("options", [{"packing": "documents"}, {"isolate_documents": True}])
def test_documents_that_nothing_marks_are_refused(tmp_path, options):
    np.arange(500, dtype=np.uint16).tofile(tmp_path / "ids.bin")
    with pytest.raises(wb.WorkbenchError, match="separator="):
        wb.Batches(wb.open_tokens(tmp_path / "ids.bin", dtype="uint16"), seq_len=8, batch_size=1, **options)
