import threading

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import mypkg as wb
from tests.feed.samples import batches_of, store_of, texts, tokenizer


def make(objective, **options):
    return batches_of(
        store_of(texts(80, longest=6), tokenizer("bytes")), objective, seq_len=32, batch_size=4, **options
    )


def test_the_loader_resumes_and_leaves_no_thread():
    batches = make(wb.UL2())
    steps = wb.loader(batches, device="cpu", start=7)
    for step, batch in zip(range(7, 12), steps, strict=False):
        assert isinstance(batch.reach, torch.Tensor) and batch.variants == batches[step].variants
        assert (batch.inputs.numpy() == batches[step].inputs).all()
    steps.close()
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("loader")]


def test_the_loader_takes_its_rank_from_torch_distributed():
    from torch.testing._internal.distributed.fake_pg import FakeStore

    batches = make(wb.Causal())
    torch.distributed.init_process_group("fake", store=FakeStore(), rank=1, world_size=2)
    try:
        (batch,) = wb.loader(batches, device="cpu", stop=1)
    finally:
        torch.distributed.destroy_process_group()
    assert (batch.inputs.numpy() == batches[0].inputs[2:]).all()


@pytest.mark.parametrize(("workers", "context"), [(2, None), (1, "spawn")])
def test_a_data_loader_with_workers_gives_the_same_steps(workers, context):
    batches = make(wb.FIM(), isolate_documents=True)
    dataset = wb.TorchDataset(batches, 5, format="batch")
    loaded = list(DataLoader(dataset, batch_size=4, num_workers=workers, multiprocessing_context=context))
    assert len(loaded) == 5
    for step, arrays in enumerate(loaded):
        assert all((array.numpy() == getattr(batches[step], name)).all() for name, array in arrays.items())


def tiny(batches):
    import transformers

    torch.manual_seed(0)
    size = {"vocab_size": batches.vocab_size, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    if batches.objective.attention == "bidirectional":
        still = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
        config = transformers.BertConfig(**size, **still, intermediate_size=16, initializer_range=0.5)
        return transformers.BertForMaskedLM(config)
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**size, intermediate_size=16, initializer_range=0.5))


@pytest.mark.parametrize(
    ("objective", "options"),
    [
        (wb.Causal(), {}),
        (wb.Causal(), {"isolate_documents": True}),
        (wb.UL2(), {}),
        (wb.MLM(), {"packing": "documents"}),
    ],
    ids=str,
)
def test_transformers_trainer_computes_the_loss_that_the_batch_means(objective, options, tmp_path):
    from transformers import Trainer, TrainingArguments

    batches = make(objective, **options)
    model = tiny(batches)
    batch = batches[0]
    mask = torch.from_numpy(np.where(batch.attention_mask()[:, None], 0, -np.inf)).float()
    positions = None if batch.positions is None else torch.from_numpy(batch.positions)
    out = model(torch.from_numpy(batch.inputs), attention_mask=mask, position_ids=positions).logits
    stop = None if objective.attention == "bidirectional" else -1
    expected = torch.nn.functional.cross_entropy(
        out[:, :stop].transpose(1, 2), torch.from_numpy(batch.targets[:, :stop])
    )
    arguments = TrainingArguments(
        tmp_path,
        per_device_train_batch_size=4,
        num_train_epochs=1,
        logging_steps=1,
        train_sampling_strategy="sequential",
        save_strategy="no",
        report_to=[],
        use_cpu=True,
        disable_tqdm=True,
    )
    trainer = Trainer(model, arguments, train_dataset=wb.TorchDataset(batches, 3))
    trainer.train()
    assert trainer.state.global_step == 3
    assert trainer.state.log_history[0]["loss"] == pytest.approx(expected.item(), abs=1e-3)
