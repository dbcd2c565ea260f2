import copy

import pytest
import torch
from torch import nn

import mypkg as wb


def groups(optimizer, model):
    names = {parameter: name for name, parameter in model.named_parameters()}
    return [[names[parameter] for parameter in group["params"]] for group in optimizer.param_groups]


def random_gradients(model, seed):
    generator = torch.Generator().manual_seed(seed)
    for parameter in model.parameters():
        parameter.grad = torch.randn(parameter.shape, generator=generator)


@pytest.mark.parametrize("build", [wb.adamw, wb.muon])
def test_decay_shrinks_matrices_and_leaves_biases_and_norms(build):
    model = nn.Sequential(nn.Linear(4, 6), nn.LayerNorm(6), nn.Conv1d(2, 3, 2))
    for parameter in model.parameters():
        nn.init.ones_(parameter).grad = torch.zeros_like(parameter)
    build(model, lr=1, weight_decay=0.1).step()
    for parameter in model.parameters():
        assert torch.allclose(parameter, torch.tensor(0.9 if parameter.ndim > 1 else 1.0))


def test_adamw_is_fused_with_the_stated_betas_and_skips_frozen_parameters():
    model = nn.Sequential(nn.Linear(4, 6), nn.Linear(6, 2).requires_grad_(False))
    optimizer = wb.adamw(model, lr=1e-3, weight_decay=0.1)
    assert isinstance(optimizer, torch.optim.AdamW) and groups(optimizer, model) == [["0.weight"], ["0.bias"]]
    assert optimizer.defaults["betas"] == (0.9, 0.95) and optimizer.defaults["fused"]
    assert "matrices: 1 tensors, 24 parameters" in repr(optimizer)


def test_muon_gives_embeddings_and_the_head_to_adamw_in_any_module():
    model = nn.Sequential(nn.Embedding(20, 4), nn.Linear(4, 20), nn.Linear(20, 4), nn.Linear(4, 20, bias=False))
    assert groups(wb.muon(model), model) == [["1.weight", "2.weight"], ["0.weight"], ["1.bias", "2.bias", "3.weight"]]
    model[3].weight = model[0].weight
    assert groups(wb.muon(model), model) == [["1.weight", "2.weight"], ["0.weight", "1.bias", "2.bias"]]


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="this torch has no Muon to compare with")
def test_muon_agrees_with_torchs_muon_and_adamw():
    torch.manual_seed(0)
    ours = nn.Sequential(nn.Linear(8, 24), nn.Linear(24, 8), nn.Linear(8, 24))
    theirs = copy.deepcopy(ours)
    first = copy.deepcopy(ours)
    optimizers = [
        wb.muon(ours, lr=0.02, weight_decay=0.1, adam_lr=0.01, momentum_warmup=0),
        torch.optim.Muon([layer.weight for layer in theirs], lr=0.02, weight_decay=0.1),
        torch.optim.AdamW([layer.bias for layer in theirs], lr=0.01, betas=(0.9, 0.95), weight_decay=0),
    ]
    for step in range(4):
        random_gradients(ours, step)
        random_gradients(theirs, step)
        for optimizer in optimizers:
            optimizer.step()
    for a, b, start in zip(ours.parameters(), theirs.parameters(), first.parameters(), strict=True):
        assert (a - b).norm() < (0.03 if a.ndim == 2 else 1e-4) * (b - start).norm()  # torch's Muon uses bfloat16


def test_muons_momentum_rises_from_0_8_and_is_saved():
    def stepped(steps, **options):
        torch.manual_seed(0)
        model = nn.Linear(4, 4, bias=False)
        optimizer = wb.muon(model, **options)
        for _ in range(steps):
            model.weight.grad = torch.ones(4, 4)
            optimizer.step()
        return optimizer.state_dict()

    saved = stepped(3, momentum=0.9, momentum_warmup=2)
    assert saved["state"][0]["exp_avg"][0, 0].item() == pytest.approx(1 - 0.8 * 0.85 * 0.9)
    assert saved["param_groups"][0]["steps"] == 3


def test_muon_takes_sparse_and_missing_gradients():
    model = nn.Sequential(nn.Embedding(20, 4, sparse=True), nn.Linear(4, 4))
    before = copy.deepcopy(model)
    model[0](torch.tensor([3])).sum().backward()
    wb.muon(model).step()
    assert (model[0].weight != before[0].weight).any(1).nonzero().tolist() == [[3]]
    assert torch.equal(model[1].weight, before[1].weight)


@pytest.mark.parametrize("build", [wb.adamw, wb.muon])
def test_bad_arguments_are_named(build):
    with pytest.raises(wb.WorkbenchError, match="lr must be"):
        build(nn.Linear(2, 2), lr=-1)
    with pytest.raises(wb.WorkbenchError, match="no parameter"):
        build(nn.ReLU())


def test_betas_must_be_a_pair():
    with pytest.raises(wb.WorkbenchError, match="two numbers"):
        wb.adamw(nn.Linear(2, 2), betas=0.9)
