"""With `bos=True` or without, stores, rows, scores, prompts and saved files all agree on how a text starts."""

import numpy as np
import pytest
import tokenizers
import torch
import transformers

import mypkg as wb
from mypkg.runs.metrics.held_out import read_held_out
from mypkg.runs.tasks.rows import encode_option
from mypkg.runs.tasks.task import Option
from mypkg.training.evaluation import generate
from tests.tokens.tokenizer.samples import TEXTS, byte_level, like_llama, with_template

pytestmark = [
    pytest.mark.usefixtures("in_a_new_folder"),
    pytest.mark.filterwarnings("ignore:.*special token:mypkg.core.errors.WorkbenchWarning"),
]

TINY = wb.ModelConfig(layers=1, width=16, heads=2)
CORPUS = wb.Corpus.from_texts(TEXTS)


def tokenize(tok, path, corpus=CORPUS, **options):
    return wb.tokenize(corpus, tok, path, executor=wb.Serial(), **options)


@pytest.fixture(scope="module", params=["lossless", "lossy"])
def store(request, tmp_path_factory):
    raw = like_llama()
    if request.param == "lossy":  # and with a space before each text
        normalizers = tokenizers.normalizers
        raw.normalizer = normalizers.Sequence([normalizers.Lowercase(), normalizers.Prepend(" ")])
    return wb.open_tokens(tokenize(raw, tmp_path_factory.mktemp("bos") / "store", bos=True).path)


def prompt_ids(folder):
    return transformers.AutoTokenizer.from_pretrained(folder)(TEXTS[0]).input_ids


def test_documents_traces_and_the_saved_tokenizer_agree(store):
    tok = store.tokenizer
    documents = np.split(store.tokens(), store.document_offsets()[1:-1])
    assert [ids.tolist() for ids in documents] == [[tok.bos_id, *tok.encode(text), tok.eos_id] for text in TEXTS]
    assert prompt_ids(store.path / "tokenizer") == documents[0][:-1].tolist()
    assert wb.load_tokenizer(tok.to_transformers()) == tok
    second = store.document(1)
    assert second.text == TEXTS[1] and store.origin(second.start).text == ""
    assert second.spans[1:-1].tolist() == tok.spans(TEXTS[1]).tolist()
    assert store.check().ok


def test_the_default_has_no_start_token_anywhere_and_says_so(recwarn):
    with pytest.warns(wb.WorkbenchWarning, match="puts <s> before a prompt.*bos=True"):
        plain = tokenize(like_llama(), "plain")
    assert prompt_ids("plain/tokenizer") == plain.tokenizer.encode(TEXTS[0]).tolist()
    assert tokenize(like_llama(), "plain", bos=False).spec() == plain.spec() and not recwarn
    with pytest.raises(wb.WorkbenchError, match="overwrite=True"):
        tokenize(like_llama(), "plain", bos=True)
    started = tokenize(like_llama(), "started", bos=True)
    with pytest.raises(wb.WorkbenchError, match="same bos="):
        wb.Mix([plain, started])
    assert plain.check(started).leak.documents == len(TEXTS) and not plain.check(started).ok


def test_bad_start_tokens_are_refused():
    for bos, message in [("</s>", "start and end"), ("<nope>", "not a special token"), (1, "bos must be")]:
        with pytest.raises(wb.WorkbenchError, match=message):
            wb.load_tokenizer(like_llama(), bos=bos)
    with pytest.raises(wb.WorkbenchError, match="nothing to tokenize"):
        tokenize("bytes", "empty", wb.Corpus.from_texts([""] * 3), bos=True)


@pytest.mark.parametrize("budget", [1, 2, 5])
def test_a_budget_and_a_recheck_see_the_text_without_it(budget, tmp_path):
    (tmp_path / "least").write_text("1")
    corpus = CORPUS.filter(lambda document: len(document.text) > int((tmp_path / "least").read_text()))
    with pytest.warns(wb.WorkbenchWarning, match="run again by each job"):
        cut = tokenize("bytes", "cut", corpus, bos=True, max_tokens=budget)
    (cut.path / ".workbench-answers.jsonl").unlink()  # so that the answers are read from the shard
    assert cut.document(0).text == TEXTS[0] and cut.origin(0).text == ""
    with pytest.warns(wb.WorkbenchWarning, match="is reused"):
        assert tokenize("bytes", "cut", corpus, bos=True, max_tokens=budget).n_tokens == budget


def test_search_does_not_read_it_as_text(store):
    assert store.find("<s>").count == store.find(" Boat").count == 0
    matches = store.find("Boat 7 ")
    assert [(match.record, match.start, match.text) for match in matches] == [(8, 0, "Boat 7 ")]
    assert matches.context(0).before == ""


def test_fim_keeps_it_before_the_markers_in_rows_and_prompts(store):
    fim = wb.FIM(rate=1.0)
    batches = wb.Batches(store, fim, seq_len=96, batch_size=8)
    tok = batches.tokenizer
    prefix_marker = fim.marker_ids(tok)[0]
    inputs = batches[0].inputs
    rows, places = np.nonzero(inputs[:, :60] == tok.bos_id)
    assert len(rows) > 8 and (inputs[rows, places + 1] == prefix_marker).all()
    assert (inputs[rows, places - 1][places > 0] == tok.eos_id).all()
    assert fim.infill_prompt("a", "b", tok)[:2].tolist() == [tok.bos_id, prefix_marker]


@pytest.mark.parametrize("objective", [wb.Causal(), wb.MLM(), wb.UL2()], ids=lambda each: each.name)
def test_objectives_keep_it_and_trace_it_to_no_text(store, objective):
    batches = wb.Batches(store, objective, seq_len=64, batch_size=8)
    batch = batches[0]
    rows, places = np.nonzero(batch.inputs == store.tokenizer.bos_id)
    assert {batches.trace(0, row, pos).end for row, pos in zip(rows, places, strict=True)} == {0}
    assert (store.tokenizer.bos_id in batch.targets) != isinstance(objective, wb.MLM)


@pytest.mark.parametrize("max_bytes", [None, 100])
def test_held_out_text_has_it_from_any_source(store, max_bytes):
    tok = store.tokenizer
    long = wb.Corpus.from_texts([" ".join(TEXTS), *TEXTS[:3]])
    sources = [tokenize(tok, "same", long), tokenize(tok, "without", long, bos=False), long]
    first, *others = (read_held_out(each, tok, max_bytes=max_bytes, executor=wb.Serial()) for each in sources)
    assert all(other.identity() == first.identity() for other in others)
    assert b"<s>" not in first.utf8 and first.ids[0] == tok.bos_id
    assert (first.ids[1:][first.ids[:-1] == tok.eos_id] == tok.bos_id).all()


def test_an_export_keeps_it_and_other_files_are_checked(store, recwarn):
    wb.export(store, "out/train", format="megatron")
    reopened = wb.open_tokens("out")
    assert reopened.tokenizer == store.tokenizer and np.array_equal(reopened.tokens(), store.tokens())
    assert reopened.document(1).text.lower() == TEXTS[1].lower() and reopened.check().ok
    store.tokens().tofile("bare.bin")
    with pytest.warns(wb.WorkbenchWarning, match="start with <s>"):
        wb.open_tokens("bare.bin", tokenizer=like_llama(), dtype="uint16")


@pytest.mark.parametrize("bos", [False, True])
def test_a_run_is_prompted_as_it_was_trained(bos, monkeypatch):
    store = tokenize(with_template(byte_level("<s>", "</s>"), "<s> $A </s>"), "store", bos=bos)
    tok = store.tokenizer
    run = wb.train(wb.Batches(store, seq_len=48, batch_size=2), "run", steps=1, model=TINY)
    expected = store.tokens(0, store.document(0).stop - 1).tolist()
    assert (expected[0] == tok.token_id("<s>")) == bos

    folder = wb.save_pretrained(run, "saved")
    assert prompt_ids(folder) == expected
    assert transformers.GenerationConfig.from_pretrained(folder).bos_token_id == tok.opening_id
    assert encode_option(Option(TEXTS[0], " Yes"), tok)[0].tolist() == expected

    rows = []
    decoder = generate.Decoder
    monkeypatch.setattr(generate, "Decoder", lambda *given: rows.append(list(given[2])) or decoder(*given))
    for prompt in (TEXTS[0], ""):
        wb.generate(run, prompt, max_tokens=1)
    assert rows == [expected, [tok.opening_id]]

    ids = torch.tensor([tok.opening_id, *tok.encode(TEXTS[0])])
    loss = torch.nn.functional.cross_entropy(wb.load_model(run)(ids[None, :-1])[0], ids[1:]).item()
    scores = [wb.Perplexity(each)([TEXTS[0]])[0] for each in (run, folder)]
    assert scores == pytest.approx([np.exp(loss)] * 2, rel=1e-4)


def test_berts_markers_stay_for_a_masked_model_only():
    raw = with_template(byte_level("[CLS]", "[SEP]", "[MASK]"), "[CLS] $A [SEP]")
    store = tokenize(raw, "store")
    config = transformers.BertConfig(
        vocab_size=300, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16
    )
    for objective, model, expected in [
        (wb.MLM(), transformers.BertForMaskedLM(config), raw.encode(TEXTS[0]).ids),
        (wb.Causal(), TINY, raw.encode(TEXTS[0], add_special_tokens=False).ids),
    ]:
        run = wb.train(wb.Batches(store, objective, seq_len=16, batch_size=2), objective.name, steps=1, model=model)
        assert prompt_ids(wb.save_pretrained(run, f"saved-{objective.name}")) == expected
    assert prompt_ids("store/tokenizer") == raw.encode(TEXTS[0]).ids


def test_a_pretrained_model_that_expects_it_says_so(tmp_path):
    config = transformers.GPT2Config(vocab_size=300, n_embd=16, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=1)
    transformers.GPT2LMHeadModel(config).save_pretrained("base")
    like_llama().save("base/tokenizer.json")
    batches = wb.Batches(tokenize("base", "store", bos=False), seq_len=16, batch_size=2)
    with pytest.warns(wb.WorkbenchWarning, match="expects <s> before each text"):
        wb.train(batches, "run", steps=1, model=tmp_path / "base")
