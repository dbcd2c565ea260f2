"""Grids: their budgets, their tables, their effects, and the forecast of a study."""

import math

import numpy as np
import pytest

import mypkg as wb
from mypkg.runs.effects import Grid, effect
from mypkg.runs.verdicts import Scores
from tests.training.test_loop import PARAGRAPHS, TINY, in_memory

pytestmark = pytest.mark.filterwarnings("ignore:The best rate:mypkg.core.errors.WorkbenchWarning")

WIDER = wb.ModelConfig(layers=1, width=32, heads=2)


@pytest.fixture(scope="module")
def data():
    texts = {"reversed": [text[::-1] for text in PARAGRAPHS[8:]], "<plain>": PARAGRAPHS[8:]}
    return {name: wb.Batches(in_memory(each), seq_len=32, batch_size=8) for name, each in texts.items()}


@pytest.fixture(scope="module")
def val():
    return in_memory([text[:200] for text in PARAGRAPHS[:8]], "val")


@pytest.fixture(scope="module")
def study(data, val, tmp_path_factory):
    variants = wb.grid(batches=data, model={"large": WIDER, "small": TINY}, lr=[0.002, 0.02])
    path = tmp_path_factory.mktemp("grid") / "study"
    task = wb.sample_task(wb.Corpus.from_texts(["\n".join(text.split(", ")) for text in PARAGRAPHS[:8]]))
    wb.ablate(variants, path, steps={"small": 10, "large": 15}, val=val, seeds=2, eval_every=0, tasks=task)
    return wb.open_study(path)


def test_the_table_has_factors_and_sizes_and_ranks_only_equal_budgets(study):
    table = study.table()
    assert list(table)[:6] == ["batches", "model", "lr", "parameters", "tokens", "flops"]
    assert table.groupby("model")["tokens"].unique().map(list).to_dict() == {"large": [15 * 256], "small": [10 * 256]}
    small = table[table["model"] == "small"]
    assert small["flops"].iloc[0] == 10 * 256 * (6 * (12 * 16**2 + 16 * 257) + 12 * 16 * 32)
    assert small["verdict"].iloc[0] == "baseline"
    assert np.allclose(small["difference"][1:], small["mean"][1:] - small["mean"].iloc[0])
    with pytest.raises(wb.WorkbenchError, match="different budgets"):
        study.verdict(table.index[0], small.index[0])
    assert study.effect("model")["verdict"].tolist() == ["they trained on different budgets"]


def test_an_effect_compares_best_rates_and_is_corrected_for_its_rows_alone(study):
    with pytest.warns(wb.WorkbenchWarning, match="highest tried, 0.02"):
        found = study.effect("batches", by="model")
    assert found["model"].tolist() == ["small", "large"] and found["rate_at_edge"].all()
    table = study.table()
    for row in found.to_dict("records"):
        of_size = table[table["model"] == row["model"]]
        a, b = (of_size[of_size["batches"] == name]["mean"].idxmin() for name in ("reversed", "<plain>"))
        # The table has 12 pairs of one budget, and the effect 2 rows.
        verdict = study.verdict(a, b, confidence=1 - 0.05 * 12 / 2)
        assert row["difference"] == pytest.approx(verdict.difference) and row["difference"] < 0
        assert (row["low"], row["high"]) == pytest.approx(verdict.interval)
    assert study.effect("batches")["difference"].iloc[0] == pytest.approx(found["difference"].mean())
    assert "by item" in study.effect("batches", by="model", metric="accuracy/word order").attrs["method"]


def test_the_view_and_the_report_show_the_grid_and_keep_names_as_text(study, tmp_path):
    view = wb.inspect(study)
    assert (view.effects.factor.value, view.effects.by.value) == ("batches", "model")
    for page in (view._repr_html_(), wb.html_report(study, tmp_path / "report.html").read_text()):
        assert "learning rate" in page and "with its interval" in page and "<plain>" not in page
    for factor in ("lr", "model", "batches"):
        view.effects.factor.value = factor
        assert view.effects.error is None and f">{factor}<" in view.effects.result.html


def test_a_larger_grid_trains_only_what_is_new_and_a_diverged_rate_is_passed_over(data, val, tmp_path):
    def ablate(rates, **options):
        variants = wb.grid(batches=data, model=TINY, optimizer="adamw", lr=rates)
        return wb.ablate(variants, tmp_path / "study", steps=4, val=val, seeds=2, eval_every=0, **options)

    ablate([0.01])
    rates = []
    study = ablate([0.01, 1e30], callback=lambda metrics: rates.append(metrics["lr"]))
    assert min(rates) > 1e20 and study.table()["mean"].isna().sum() == 2
    assert study.effect("batches")[["rate", "baseline_rate"]].to_numpy().tolist() == [[0.01, 0.01]]


def made_up(effects, noise, seed):
    """A grid of two data sets at some sizes and three rates, whose best rate is the middle one."""
    random = np.random.default_rng(seed)
    records, values, parameters = {}, {}, {}
    for size, gain in enumerate(effects):
        for data in "ab":
            for rate in (1, 2, 4):
                name = f"{size}{data}{rate}"
                records[name] = {"levels": {"data": data, "model": size, "lr": rate}, "rate_factor": "lr", "rate": rate}
                loss = 3 + 0.02 * math.log2(rate / 2) ** 2 + gain * (data == "b")
                values[name] = dict(enumerate(random.normal(loss, noise, 3)))
                parameters[name] = 10**size
    return effect(Grid(records), Scores("loss", values), parameters, "data", "model")


def joined(values, **by_size):
    """The records and scores of grids with the data sets "a" and "b", and each size with rates of its own."""
    variants = {}
    for size, rates in by_size.items():
        variants |= wb.grid(clip={"a": 1, "b": 2}, model=[size], **rates)
    grid = Grid({name: variant.record() for name, variant in variants.items()})
    return (
        grid,
        Scores("loss", {name: values(variant) for name, variant in variants.items()}),
        dict.fromkeys(variants, 1),
    )


def test_a_rate_with_a_seed_to_go_is_not_passed_over_and_diverged_ones_have_no_best():
    def values(variant):
        if variant["model"] == "micro":
            return {0: math.nan}
        n_seeds = 2 if (variant["clip"], variant["lr"]) == (2, 0.02) else 3
        return {
            seed: (8 if variant["lr"] < 0.01 else 5 - variant["clip"]) + seed ** variant["clip"] / 99
            for seed in range(n_seeds)
        }

    found = effect(*joined(values, nano={"lr": [1e-4, 0.02]}, micro={"lr": [1e-4, 0.02]}), "clip", "model")
    assert found["difference"][0] == pytest.approx(-1) and found["rate"][0] == 0.02
    assert "every rate" in found["verdict"][1] and math.isnan(found["rate"][1]) and not found["rate_at_edge"][1]


def test_joined_grids_lose_no_variant_and_their_gaps_are_a_caution():
    random = np.random.default_rng(0)

    def values(variant):
        return dict(enumerate(random.normal(3, 0.1, 3)))

    own_rates = joined(values, nano={"lr": [0.01, 0.02]}, micro={"lr": [0.002, 0.004]})
    assert effect(*own_rates, "lr", "model")["against"].tolist() == [0.01, 0.002]

    variants = {}
    for kind in (wb.Cosine, wb.WSD):
        variants |= wb.grid(clip=[1, 2], schedule=[kind(peak, total=6) for peak in (0.01, 0.02)])
    assert [len(cell.by_rate) for cell in Grid({name: each.record() for name, each in variants.items()}).cells()] == [
        2
    ] * 4

    variants = wb.grid(clip=[1, 2, 3], model=["nano", "micro"])
    del variants["clip=3, model=micro"]
    grid = Grid({name: each.record() for name, each in variants.items()})
    found = effect(grid, Scores("loss", {name: values(each) for name, each in variants.items()}), {}, "clip", None)
    assert "has gaps" in found.attrs["cautions"][0]


def test_own_steps_are_kept_and_the_order_of_budgets_does_not_matter(data, val, tmp_path):
    batches = data["reversed"]
    variants = {
        "small": {"batches": batches, "steps": 2},
        "large": {"batches": batches.replace(batch_size=16), "steps": 2},
    }
    options = {"steps": 1, "val": val, "seeds": 1, "model": TINY, "eval_every": 0}
    assert [runs[0].steps for runs in wb.ablate(variants, tmp_path / "study", **options).runs.values()] == [2, 2]
    wb.ablate(dict(reversed(variants.items())), tmp_path / "study", callback=pytest.fail, **options)


def test_trends_are_named():
    found = made_up([-0.1, -0.1, -0.03, -0.3, 0.1], noise=0.001, seed=1)
    assert found["trend"].tolist() == ["", "holds", "shrinks", "grows", "flips"] and not found["rate_at_edge"].any()


def test_without_an_effect_choosing_rates_does_not_make_one():
    n_false = sum((made_up([0, 0], 0.02, seed)["verdict"].isin(["better", "worse"])).any() for seed in range(300))
    assert n_false / 300 < 0.075  # 5%, and two standard errors of this simulation


@pytest.mark.parametrize(
    ("factors", "message"),
    [
        ({"model": "nano"}, "needs a list or a dict"),
        ({"lr": []}, "no choices"),
        ({"lr": [None, 0.01]}, "must all be numbers"),
        ({"optimizer": [wb.adamw]}, "need names"),
        ({"size": {"s": {"model": "nano"}}, "model": ["micro"]}, "set by model and by another"),
        ({"tokens": {"few": {"steps": 1}}}, "cannot be called"),
    ],
)
def test_a_grid_that_cannot_work_is_refused(factors, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.grid(**factors)


def test_a_study_says_how_long_it_will_take_before_its_first_step(data, val, tmp_path, monkeypatch, capsys):
    monkeypatch.delenv("WORKBENCH_PROGRESS")
    said = []

    def at_first_step(metrics):
        said.append(capsys.readouterr().err)
        raise KeyboardInterrupt

    for steps in (3, 3_000_000):
        with pytest.raises(KeyboardInterrupt):
            wb.ablate(data, tmp_path / str(steps), steps=steps, val=val, model=TINY, callback=at_first_step)
    assert "Training 6 runs, 18 steps in all: under a minute." in said[0]
    assert "18,000,000 steps in all: about" in said[1] and ("hours" in said[1] or "days" in said[1])
