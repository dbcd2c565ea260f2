"""Models that leave for transformers and lm-evaluation-harness, and those that come from the hub."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers

import mypkg as wb
from benchmarks.bench_tasks import harness_config, shared_tasks
from mypkg.cli.main import main
from mypkg.training.evaluation.decoding import Decoder, can_cache
from tests.training.test_loop import PARAGRAPHS, TINY, in_memory

pytestmark = [
    pytest.mark.usefixtures("in_a_new_folder"),
    pytest.mark.filterwarnings("ignore:.*special token:mypkg.core.errors.WorkbenchWarning"),
]

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def batches():
    return wb.Batches(in_memory(PARAGRAPHS[3:]), seq_len=32, batch_size=4)


def scrambled(model):
    torch.manual_seed(0)
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.2)
    return model.eval()


def test_the_default_model_is_nanochat_with_equal_logits():
    model = scrambled(wb.Transformer(wb.ModelConfig.preset("nano").fitted(300, 200)))
    inputs = torch.randint(300, (2, 200))
    converted = wb.to_transformers(model)
    assert type(converted) is transformers.NanoChatForCausalLM
    torch.testing.assert_close(converted(inputs).logits, model(inputs), atol=2e-4, rtol=1e-4)


def test_lm_eval_runs_on_a_saved_run_and_agrees(shared_data, tmp_path):
    corpus = wb.Corpus.from_texts(PARAGRAPHS)
    store = wb.tokenize(corpus, wb.train_tokenizer(corpus, vocab_size=600), "store")
    run = wb.train(wb.Batches(store, seq_len=32, batch_size=4), "run", steps=20, model=TINY)
    with pytest.raises(SystemExit) as exit:
        main(["save-pretrained", "run", "--out", "saved"])
    assert exit.value.code == 0

    file = shared_tasks(shared_data / "tasks", tmp_path, items=40)["copa"]  # some of its items are longer than a row
    (tmp_path / "tasks").mkdir()
    (tmp_path / "tasks" / "copa.yaml").write_text(json.dumps(harness_config("copa", file)))
    command = [sys.executable, "-m", "lm_eval", "--model", "hf", "--model_args", "pretrained=saved", "--device", "cpu"]
    command += ["--tasks", "tasks/copa.yaml", "--output_path", "results", "--log_samples"]
    subprocess.run(command, check=True, env=os.environ | {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"})

    [samples] = (tmp_path / "results").rglob("samples_*.jsonl")
    theirs = [
        [float(pair[0]) for pair in json.loads(line)["filtered_resps"]] for line in samples.read_text().splitlines()
    ]
    ours = wb.evaluate(run, wb.read_task(file))
    assert ours.n_cut > 0 and np.allclose(ours.table()["log_probabilities"].tolist(), theirs, atol=1e-3)


def test_saving_keeps_the_users_files_and_refuses_what_would_load_wrongly(batches, tmp_path):
    run = wb.train(batches, "run", steps=5, model=TINY)
    (tmp_path / "saved").mkdir()
    (tmp_path / "saved" / "config.json").write_text("mine")
    with pytest.raises(wb.WorkbenchError, match=r"another config\.json"):
        wb.save_pretrained(run, "saved")
    assert os.listdir("saved") == ["config.json"]
    wb.save_pretrained(run, "saved", overwrite=True)
    assert "mine" in [file.read_bytes()[:4].decode(errors="replace") for file in (tmp_path / "saved").iterdir()]

    masked = wb.train(batches.replace(objective=wb.MLM()), "masked", steps=1, model=TINY)
    with pytest.raises(wb.WorkbenchError, match="left to right"):
        wb.save_pretrained(masked, "refused")
    prefix = wb.train(batches.replace(objective=wb.PrefixLM()), "prefix", steps=1, model=TINY)
    with pytest.warns(wb.WorkbenchWarning, match="both directions"):
        wb.save_pretrained(prefix, "warned")


def test_a_hub_model_goes_on_from_its_weights_with_more_tokens(hub, batches):
    name = hub("distilbert/distilgpt2")
    with pytest.raises(wb.WorkbenchError, match="another tokenizer"):
        wb.train(batches, "refused", steps=1, model=name)

    store = wb.tokenize(wb.Corpus.from_texts(PARAGRAPHS), "gpt2", "store")
    with_gaps = wb.Batches(store, wb.FIM(0.01), seq_len=32, batch_size=2)
    run = wb.train(with_gaps, "run", steps=1, model=name, keep_optimizer=False)
    assert run.about["model"] == name and run.metrics["lr"].max() == 5e-5 and run.metrics["loss"][0] < 6

    original = transformers.AutoModelForCausalLM.from_pretrained(name)
    grown = wb.load_model(run, checkpoint=0)
    inputs = torch.from_numpy(store.tokens(0, 20).astype(np.int64))[None]
    probabilities = grown(inputs).logits.softmax(-1)
    assert probabilities.shape[-1] == with_gaps.vocab_size > 50257
    torch.testing.assert_close(probabilities[..., :50257], original(inputs).logits.softmax(-1), atol=1e-3, rtol=0)


def test_a_saved_folder_is_continued_studied_branched_and_saved_again(batches):
    first = wb.train(batches, "first", steps=10, model=TINY)
    folder = wb.save_pretrained(first, "saved")
    variants = {"default": batches, "faster": {"batches": batches, "lr": 1e-3}}
    study = wb.ablate(variants, "study", steps=3, seeds=2, model=folder, val=in_memory(PARAGRAPHS[:3]), keep_at=[2])
    run = study.runs["default"][0]
    assert [runs[0].metrics["lr"].max() for runs in study.runs.values()] == [5e-5, 1e-3]
    assert run.metrics["loss"][0] == pytest.approx(wb.explain_step(first, 0).losses.mean(), rel=1e-5)
    branch = wb.train(batches, "branch", steps=4, start=run.at(2))
    again = transformers.AutoModelForCausalLM.from_pretrained(wb.save_pretrained(branch, "again"))
    assert torch.equal(again.lm_head.weight, wb.load_model(branch).lm_head.weight)


@pytest.mark.parametrize(("model", "message"), [("distilgpt2", "with its owner"), ("./missing", "no folder")])
def test_a_name_that_is_no_model_is_explained(batches, model, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.train(batches, "run", steps=1, model=model)


SIZES = {"vocab_size": 50, "num_hidden_layers": 2, "num_attention_heads": 2, "hidden_size": 16}
MODELS = {
    "modern": lambda: wb.Transformer(wb.ModelConfig(layers=2, width=16, heads=2, vocab_size=50)),
    "gpt2": lambda: transformers.GPT2LMHeadModel(transformers.GPT2Config(**SIZES, bos_token_id=0, eos_token_id=0)),
    "sliding": lambda: transformers.MistralForCausalLM(
        transformers.MistralConfig(**SIZES, num_key_value_heads=1, intermediate_size=32, sliding_window=4)
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_cache_gives_the_logits_of_the_whole_row(name):
    model = scrambled(MODELS[name]())
    assert can_cache(model, 0)
    row = torch.randint(50, (1, 12))
    decoder = Decoder(model, CPU, row[0, :3].numpy(), 0)
    with torch.no_grad():
        output = model(row)
        for position in range(2, 11):
            expected = getattr(output, "logits", output)[0, position]
            assert np.allclose(decoder.next_logits(), expected, atol=1e-4) and decoder._n_cached == position + 1
            decoder.row.append(int(row[0, position + 1]))


def test_masks_are_filled_as_transformers_fills_them(hub):
    name = hub("distilbert/distilbert-base-uncased")
    model = transformers.AutoModelForMaskedLM.from_pretrained(name)
    text = "The capital of France is [MASK]."
    theirs = transformers.pipeline("fill-mask", model, tokenizer=transformers.AutoTokenizer.from_pretrained(name))(text)
    ours = wb.fill_masks(model, text, tokenizer=name)
    assert ours["token_id"].tolist() == [each["token"] for each in theirs]
    assert ours["probability"].tolist() == pytest.approx([each["score"] for each in theirs], rel=1e-2)
    assert wb.generate(model, text, tokenizer=name, temperature=0) == text.replace("[MASK]", theirs[0]["token_str"])
