"""A run is reused or loaded only with code that still produces what it recorded, and nothing of a model is lost."""

import configparser
from types import SimpleNamespace

import pytest
import torch
import transformers
from torch import nn
from transformers.models.llama import modeling_llama

import mypkg as wb
from mypkg.runs.run import checkpoint_path
from mypkg.training.checkpoints import read_checkpoint, save_checkpoint
from mypkg.training.model_checks import check_tokenizer
from mypkg.training.probes import matches_probe, take_probe

pytestmark = pytest.mark.filterwarnings("error::mypkg.core.errors.WorkbenchWarning")

CLASSIC = wb.ModelConfig(layers=1, width=16, heads=2, style="classic").fitted(257, 16)
SIZES = {"vocab_size": 257, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
SIZES |= {"num_attention_heads": 2, "num_key_value_heads": 2}
CPU = torch.device("cpu")
ROW = wb.Batch(torch.arange(80)[None], torch.arange(80)[None])


@pytest.fixture(scope="module")
def batches():
    store = wb.TokenStore.from_ids([list(b"the same call, 1 and 2. " * 40)], tokenizer=wb.load_tokenizer("bytes"))
    return wb.Batches(store, seq_len=16, batch_size=2)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def llama_from_file():
    return transformers.LlamaForCausalLM(transformers.LlamaConfig.from_json_file("config.json"))


def write_config(**settings):
    transformers.LlamaConfig(**SIZES | settings).to_json_file("config.json")


def setting():
    parser = configparser.ConfigParser()
    parser.read("train.ini")
    return parser.getfloat("train", "value")


def table(vocab_size):
    return nn.Embedding(vocab_size, vocab_size)


def scaled_table(vocab_size):
    model = table(vocab_size)
    nn.init.normal_(model.weight, std=setting())
    return model


# What a recipe cannot hold


@pytest.mark.parametrize("change", [{"hidden_act": "sigmoid"}, {"intermediate_size": 8}])
@pytest.mark.parametrize("is_finished", [True, False])
def test_a_model_that_a_file_changed_is_refused(batches, change, is_finished):
    write_config()
    run = wb.train(batches, "run", steps=2, model=llama_from_file)
    if not is_finished:
        checkpoint_path(run.path, 2).unlink()
    write_config(**change)
    with pytest.raises(wb.WorkbenchError, match=f"(?s)another model.*{next(iter(change))}"):
        wb.train(batches, "run", steps=2, model=llama_from_file)
    with pytest.raises(wb.WorkbenchError, match="other logits|do not fit"):
        wb.load_model(run, model=llama_from_file)
    assert wb.load_model(run).config.hidden_act == "silu"
    write_config()
    assert wb.train(batches, "run", steps=2, model=llama_from_file).status == "finished"


def test_a_changed_config_is_pointed_out_where_no_probe_shows_it(batches):
    write_config()
    run = wb.train(batches, "run", steps=5, model=llama_from_file)
    write_config(attention_dropout=0.5)
    with pytest.warns(wb.WorkbenchWarning, match="attention_dropout: was 0.0, now 0.5"):
        wb.train(batches, "run", steps=5, model=llama_from_file)

    for step in run.checkpoints:  # as release 0.1 wrote them
        parts = read_checkpoint(run.path, step, ["model", "optimizer", "progress"])
        del parts["progress"]["probe"]
        save_checkpoint(run.path, step, parts)
    write_config()
    wb.train(batches, "run", steps=5, model=llama_from_file, callback=pytest.fail)
    write_config(hidden_act="sigmoid")
    with pytest.warns(wb.WorkbenchWarning, match="hidden_act"):
        wb.train(batches, "run", steps=5, model=llama_from_file)
    with pytest.warns(wb.WorkbenchWarning, match="hidden_act"):
        wb.load_model(run, model=llama_from_file)


@pytest.mark.parametrize(
    ("options", "shown"),
    [
        ({"schedule": lambda step: setting() if step else 0.0}, "step 1: was 0.1, now 0.5"),
        ({"optimizer": lambda model: wb.adamw(model, weight_decay=setting())}, "weight_decay: was 0.1, now 0.5"),
        ({"model": scaled_table}, "first weights differ"),
    ],
)
def test_a_setting_that_a_library_reads_from_a_file_is_compared(batches, tmp_path, options, shown):
    options = {"steps": 2, "model": table} | options
    (tmp_path / "train.ini").write_text("[train]\nvalue = 0.1")
    wb.train(batches, "run", **options)
    wb.train(batches, "run", **options, callback=pytest.fail)
    (tmp_path / "train.ini").write_text("[train]\nvalue = 0.5")
    with pytest.warns(wb.WorkbenchWarning, match=shown):
        wb.train(batches, "run", **options)


def test_a_function_that_was_replaced_in_a_library_is_noticed(batches, monkeypatch):
    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES, initializer_range=0.1))
    with monkeypatch.context() as patch:
        patch.setattr(modeling_llama, "apply_rotary_pos_emb", lambda query, key, *_: (query, key))
        run = wb.train(batches, "run", steps=2, model=model)
        wb.load_model(run)
    with pytest.raises(wb.WorkbenchError, match="other logits"):
        wb.generate(run, "a")
    with pytest.raises(wb.WorkbenchError, match="other logits"):
        wb.train(batches, "run", steps=2, model=model)
    assert type(wb.load_model(run, verify=False)) is type(model)


def test_a_function_leaves_its_config_as_it_was(batches):
    config = transformers.LlamaConfig(**SIZES)
    before = dict(vars(config))

    def build():
        return transformers.AutoModelForCausalLM.from_config(config)

    run = wb.train(batches, "run", steps=1, model=build)
    wb.train(batches, "run", steps=1, model=build, callback=pytest.fail)
    loaded = wb.load_model(run, model=build)
    assert vars(config) == before
    assert loaded.config._attn_implementation == "sdpa" and loaded.model.layers[0].self_attn.config is loaded.config


def test_a_run_is_found_whose_recipe_holds_what_an_earlier_call_wrote_into_the_config(batches):
    held = {"config": transformers.LlamaConfig(**SIZES)}

    def build():
        return transformers.AutoModelForCausalLM.from_config(held["config"])

    build()
    run = wb.train(batches, "run", steps=1, model=build)
    held["config"] = transformers.LlamaConfig(**SIZES)
    wb.train(batches, "run", steps=1, model=build, callback=pytest.fail)
    assert wb.load_model(run, model=build).config.hidden_act == "silu"
    held["config"].hidden_act = "relu"
    with pytest.raises(wb.WorkbenchError, match="other inputs or settings"):
        wb.train(batches, "run", steps=1, model=build)


# Probes


@pytest.mark.parametrize("name", ["LlamaForCausalLM", "MixtralForCausalLM"])
def test_other_rounding_passes_a_probe(name):
    cls = getattr(transformers, name)
    torch.manual_seed(0)
    model = cls(cls.config_class(**SIZES | {"num_hidden_layers": 4}, initializer_range=0.5))
    probe = take_probe(model, ROW, 257)
    model.set_attn_implementation("eager")
    assert matches_probe(model, probe, CPU)
    assert matches_probe(model.bfloat16(), probe, CPU)
    coarse = take_probe(model, ROW, 257)
    assert matches_probe(model.float(), coarse, CPU)


class WholeRows(nn.Embedding):
    """Reads only rows of 80, and counts its calls."""

    def __init__(self):
        super().__init__(257, 257)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, ids):
        self.calls += 1
        self.cache = torch.ones(80, 1)
        return super().forward(ids) * self.cache


def test_a_probe_suits_a_module_of_whole_rows_and_leaves_no_trace():
    model = WholeRows()
    assert matches_probe(model, take_probe(model, ROW, 257), CPU)
    assert model.training and model.calls == 0 and not hasattr(model, "cache")


def test_a_model_that_cannot_run_here_still_loads(batches, monkeypatch):
    run = wb.train(batches, "run", steps=1, model=table)
    monkeypatch.setattr(nn.functional, "embedding", None)
    with pytest.warns(wb.WorkbenchWarning, match="not checked"):
        assert type(wb.load_model(run, model=table)) is nn.Embedding


# What training would leave out


class WithExtra(nn.Embedding):
    def __init__(self, form):
        super().__init__(257, 257)
        self.form = form

    def forward(self, ids):
        logits = super().forward(ids)
        extra = logits.square().mean() if self.training else None
        if self.form == "attribute":
            self.aux_loss = extra
            return logits
        if self.form == "measurement":
            return logits, logits.detach().mean(), logits * 2
        if self.form == "used":
            scale = self.weight.std()
            return logits / scale, scale
        return (logits, {"z": extra}) if self.form == "tuple" else SimpleNamespace(logits=logits, aux_loss=extra)


@pytest.mark.parametrize("form", ["tuple", "object", "attribute"])
def test_an_auxiliary_loss_of_ones_own_is_refused(batches, form):
    with pytest.raises(wb.WorkbenchError, match="auxiliary loss"):
        wb.train(batches, "run", steps=1, model=WithExtra(form))


@pytest.mark.parametrize("form", ["measurement", "used"])
def test_other_outputs_are_no_auxiliary_loss(batches, form):
    assert wb.train(batches, "run", steps=1, model=WithExtra(form)).status == "finished"


def test_a_hook_on_a_gradient_is_refused_in_a_module_and_works_in_a_function(batches):
    def build():
        model = table(257)
        model.weight.register_hook(torch.zeros_like)
        return model

    with pytest.raises(wb.WorkbenchError, match="hook on the gradient of weight"):
        wb.train(batches, "run", steps=1, model=build())
    assert wb.train(batches, "run", steps=1, model=build).metrics["grad_norm"][0] == 0


def test_a_mark_on_a_weight_reaches_the_optimizer(batches):
    model = table(257)
    model.weight.lr = 0.25
    run = wb.train(batches, "run", steps=1, model=model, optimizer=lambda m: wb.adamw(m, lr=m.weight.lr))
    assert read_checkpoint(run.path, 0, ["optimizer"])["optimizer"]["param_groups"][0]["lr"] == 0.25


def test_an_exported_model_keeps_its_tokenizer(batches):
    exported = wb.to_transformers(wb.load_model(wb.train(batches, "run", steps=1, model=CLASSIC)))
    check_tokenizer(exported, batches.tokenizer)
    other = wb.train_tokenizer([wb.Corpus.from_texts([f"{a} and {a * a}." for a in range(60)])], vocab_size=398)
    with pytest.warns(wb.WorkbenchWarning, match="id 256 was '<.endoftext.>'"):
        check_tokenizer(exported, other)


def test_muon_trains_a_head_whose_weight_is_computed(batches):
    model = nn.Sequential(nn.Embedding(257, 8), nn.utils.parametrizations.weight_norm(nn.Linear(8, 257)))
    run = wb.train(batches, "run", steps=2, model=model, optimizer="muon")
    assert run.status == "finished"
