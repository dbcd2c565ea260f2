import json
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mypkg as wb
from tests.feed.samples import OBJECTIVES, batches_of, store_of, texts, tokenizer

FIELDS = ("inputs", "targets", "positions", "segments", "reach")


def counting(n, start=0):
    return wb.TokenStore.from_ids(np.arange(start, start + n))


def same(one, other):
    return all(np.array_equal(getattr(one, name), getattr(other, name)) for name in FIELDS)


def as_golden(batch):
    return {"x": batch.inputs.tolist(), "y": batch.targets.tolist()}


def flat_files(folder, parts):
    for i, part in enumerate(np.array_split(np.arange(1000, dtype=np.uint16), parts)):
        part.tofile(folder / f"train_{i}.bin")
    return wb.open_tokens(folder, dtype="uint16")


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.parametrize("in_memory", [False, True])
def test_sequential_order_equals_the_reference_values(shared_data, tmp_path, shards, in_memory):
    golden = json.loads((shared_data / "golden.json").read_text())
    store = flat_files(tmp_path, shards)
    store = store.in_memory() if in_memory else store
    for case in golden["sequential"]["cases"]:
        batches = wb.Batches(store, seq_len=case["T"], batch_size=case["B"], order="sequential")
        steps = case["steps_per_epoch"]
        assert batches.steps_per_epoch == len(batches) == steps
        assert [as_golden(batches[step]) for step in range(4)] == case["first_batches"]
        assert (as_golden(batches[steps - 1]), as_golden(batches[steps])) == (
            case["last_batch"],
            case["batch_after_wrap"],
        )
    for case in golden["ddp"]["cases"]:
        size = case["world_size"]
        batches = wb.Batches(store, seq_len=case["T"], batch_size=case["B"] * size, order="sequential")
        assert batches.steps_per_epoch == case["derived_steps_per_epoch"]
        for rank, expected in case["ranks"].items():
            assert [as_golden(batches.get(step, int(rank), size)) for step in range(len(expected))] == expected


@given(n=st.integers(30, 400), seq_len=st.integers(1, 7), batch_size=st.integers(1, 4), seed=st.integers(-5, 2**70))
def test_a_shuffled_epoch_holds_each_window_at_most_once(n, seq_len, batch_size, seed):
    batches = wb.Batches(counting(n), seq_len=seq_len, batch_size=batch_size, seed=seed)
    starts = np.concatenate([batch.inputs[:, 0] for batch in batches])
    assert len(set(starts)) == len(starts) > (n - 1) // seq_len - batch_size
    assert (starts % seq_len == 0).all()


def test_epochs_drop_different_windows_and_seeds_do_not_repeat_epochs():
    def epoch(seed, number):
        batches = wb.Batches(counting(1001), seq_len=1, batch_size=300, seed=seed)
        return np.concatenate([batches[3 * number + step].inputs[:, 0] for step in range(3)])

    assert set(epoch(0, 0)) != set(epoch(0, 1))
    assert (epoch(0, 1) == epoch(1, 0)).mean() < 0.01
    assert abs(np.corrcoef(epoch(0, 1), epoch(1, 0))[0, 1]) < 0.12


def test_random_order_reaches_every_offset_with_replacement():
    batch = wb.Batches(counting(20), seq_len=4, batch_size=500, order="random")[0]
    assert set(batch.inputs[:, 0]) == set(range(16))
    assert (batch.targets == batch.inputs + 1).all()


@pytest.mark.parametrize(("n", "steps"), [(8, 0), (9, 1), (16, 1), (17, 2)])
def test_a_short_store_gives_full_batches_or_is_refused(n, steps):
    if not steps:
        with pytest.raises(wb.WorkbenchError, match="too short"):
            wb.Batches(counting(n), seq_len=4, batch_size=2)
        return
    batches = wb.Batches(counting(n), seq_len=4, batch_size=2)
    assert batches.steps_per_epoch == steps
    assert all((batches[step].targets == batches[step].inputs + 1).all() for step in range(5))


def test_training_and_validation_batches_come_from_their_own_stores():
    train, val = (wb.Batches(counting(100, start), seq_len=4, batch_size=2) for start in (0, 500))
    assert all(train[step].targets.max() < 100 and val[step].inputs.min() >= 500 for step in range(30))


@pytest.mark.parametrize("objective", OBJECTIVES, ids=repr)
@pytest.mark.parametrize(
    "options", [{}, {"packing": "documents", "isolate_documents": True}, {"order": "random"}], ids=str
)
def test_a_step_depends_only_on_its_number(objective, options):
    tok = tokenizer("bytes")
    mix = wb.Mix({"a": store_of(texts(60), tok), "b": store_of(texts(30, seed=1), tok)}, weights=[2, 1])
    batches = batches_of(mix, objective, seq_len=64, batch_size=8, **options)
    restarted = pickle.loads(pickle.dumps(batches))
    for step in (10**12, batches.steps_per_epoch, 0):
        whole = batches[step]
        assert same(whole, restarted[step])
        for size in (2, 4):
            for rank in range(size):
                part = batches.get(step, rank, size)
                expected = whole.rows(rank * 8 // size, (rank + 1) * 8 // size)
                assert same(part, expected) and (part.sources, part.variants) == (expected.sources, expected.variants)
        inputs = whole.inputs.copy()
        whole.targets[:] = 7
        assert (whole.inputs == inputs).all()
        whole.inputs[:] = 7
        assert same(batches[step], restarted[step]) and (batches[step].inputs == inputs).all()


@pytest.mark.parametrize("objective", OBJECTIVES[1:], ids=repr)
def test_each_epoch_draws_afresh(objective):
    batches = batches_of(
        store_of(texts(60), tokenizer("bytes")), objective, seq_len=64, batch_size=8, order="sequential"
    )
    assert not same(batches[0], batches[batches.steps_per_epoch])


def test_missing_special_tokens_are_appended_and_announced():
    store = store_of(texts(20), tokenizer("bytes"))
    with pytest.warns(wb.WorkbenchWarning, match=r"\[MASK\]"):
        batches = wb.Batches(store, wb.MLM(), seq_len=16, batch_size=2)
    assert (batches.tokenizer.token_id("[MASK]"), batches.vocab_size, store.tokenizer.vocab_size) == (257, 258, 257)
    assert "[MASK]" in repr(batches)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda b: b.replace(seq_len=0), "seq_len"),
        (lambda b: b.replace(order="shuffled"), "order must be one of"),
        (lambda b: b.replace(length=3), "replace"),
        (lambda b: b.replace(objective=wb.MLM), "objective must be"),
        (lambda b: b.replace(objective=wb.MLM()), "tokenizer"),
        (lambda b: b.replace(data="train.bin"), "open_tokens"),
        (lambda b: b.replace(one_per_row=True), 'packing="documents"'),
        (lambda b: b.replace(isolate_documents="no"), "True or False"),
        (lambda b: wb.MLM(whole_word="no"), "True or False"),
        (lambda b: wb.UL2(modes="[NLU]"), "modes must be a dict"),
        (lambda b: b.html(rows=[]), "rows must be a list"),
        (lambda b: b.html(rows=1), "rows must be a list"),
        (lambda b: b.html(losses=np.ones(4)), "shape of the whole step"),
        (lambda b: b[-1], "step"),
        (lambda b: b.get(0, 0, 3), "divide"),
        (lambda b: b.get(0, 2, 2), "rank"),
        (lambda b: b.trace(0, 2, 0), "row"),
        (lambda b: b.trace(0, 0, 4), "pos"),
        (lambda b: b.encoder_decoder(0), "SpanCorruption"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        call(wb.Batches(counting(100), seq_len=4, batch_size=2))


@pytest.mark.parametrize("objective", OBJECTIVES[1:4], ids=repr)
def test_an_id_beyond_the_vocabulary_is_an_error(tmp_path, objective):
    np.full(500, 9999, np.uint16).tofile(tmp_path / "train.bin")
    with pytest.raises(wb.WorkbenchError, match="9,?999"):
        store = wb.open_tokens(tmp_path / "train.bin", tokenizer="bytes", dtype="uint16")
        batches_of(store, objective, seq_len=32, batch_size=2)


def test_ten_billion_tokens_need_no_memory_in_proportion(tmp_path):
    with (tmp_path / "train.bin").open("wb") as file:
        file.truncate(2 * 10**10)  # sparse: it takes no room on disk
    wb.Batches(counting(100), seq_len=4, batch_size=2)  # loads the kernels
    tracemalloc.start()
    batches = wb.Batches(wb.open_tokens(tmp_path / "train.bin", dtype="uint16"), seq_len=1024, batch_size=32)
    batch = batches[10**9]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert batches.steps_per_epoch == (10**10 - 1) // (32 * 1024) and batch.inputs.shape == (32, 1024)
    assert peak < 30e6


def test_batches_load_neither_torch_nor_transformers():
    code = (
        "import sys, mypkg as wb; tok = wb.load_tokenizer('bytes');"
        "wb.Batches(wb.TokenStore.from_ids(tok.encode('rain ' * 99), tok), seq_len=8, batch_size=2)[0];"
        "sys.exit(bool({'torch', 'transformers'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.filterwarnings("error::mypkg.core.errors.WorkbenchWarning")
def test_batches_of_a_damaged_store_say_so(tmp_path):
    store = wb.tokenize(wb.Corpus.from_texts(["Low tide. " * 50]), "bytes", tmp_path / "web")
    wb.Batches(store, seq_len=8, batch_size=2)
    with (tmp_path / "web/000000.tokens").open("rb+") as file:
        file.write(b"l")
    with pytest.warns(wb.WorkbenchWarning, match="000000.tokens of 'web' fails its checksum"):
        wb.Batches(wb.open_tokens(tmp_path / "web"), seq_len=8, batch_size=2)
