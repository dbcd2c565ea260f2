"""Do we choose what lm-evaluation-harness does for each item of a task, and how long do we take beside it?

Both score distilgpt2, which is loaded already, in float32 on all cores. The harness runs at batch sizes of 1 and 16,
and its better time counts. It needs `--data` with a folder "tasks". WORKBENCH_BENCH_ITEMS sets the items of each task.
"""

import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

import mypkg as wb
from benchmarks.harness import Bench, Result

MODEL = "distilbert/distilgpt2"
ACCURACY = {"metric": "acc", "aggregation": "mean", "higher_is_better": True}

# Each shape, as the harness's own tasks of that shape describe it: ARC, Winogrande, LAMBADA and BLiMP.
SETTINGS: dict[str, dict[str, Any]] = {
    "multiple choice": {
        "output_type": "multiple_choice",
        "doc_to_text": "{{query}}",
        "doc_to_choice": "choices",
        "doc_to_target": "gold",
        "metric_list": [ACCURACY, ACCURACY | {"metric": "acc_norm"}],
    },
    "schema": {
        "output_type": "multiple_choice",
        "doc_to_text": "gold",
        "doc_to_choice": "context_options",
        "doc_to_target": "continuation",
        "metric_list": [ACCURACY],
    },
    "completion": {
        "output_type": "loglikelihood",
        "doc_to_text": "{{context}}",
        "doc_to_target": "{{' ' + continuation}}",
        "metric_list": [ACCURACY],
    },
    "minimal pair": {
        "output_type": "multiple_choice",
        "doc_to_text": "",
        "doc_to_choice": "{{[sentence_good, sentence_bad]}}",
        "doc_to_target": 0,
        "metric_list": [ACCURACY],
    },
}


def shared_tasks(source: Path, folder: Path, items: int) -> dict[str, Path]:
    """A plain JSON Lines file in `folder` for each task in `source`, with up to `items` evenly spaced records."""
    import zstandard

    files = {}
    for path in sorted(source.iterdir()):
        lines = []
        for part in sorted(path.iterdir()) if path.is_dir() else [path]:
            with zstandard.open(part, "rt", encoding="utf-8") as file:
                lines += list(file)
        chosen = np.unique(np.linspace(0, len(lines) - 1, min(items, len(lines))).astype(int))
        name = path.name.partition(".")[0]
        files[name] = folder / f"{name}.jsonl"
        files[name].write_text("".join(lines[index] for index in chosen), "utf-8")
    return files


def harness_config(name: str, file: Path) -> dict[str, Any]:
    """The harness's description of the task in `file`."""
    data = {"data_files": {"test": str(file)}, "cache_dir": str(file.parent / "datasets")}
    place = {"task": f"local_{name}", "dataset_path": "json", "dataset_kwargs": data, "test_split": "test"}
    return place | SETTINGS[wb.read_task(file).shape]


def harness_choices(model: Any, tokenizer: Any, files: Mapping[str, Path], batch_size: int = 1) -> dict[str, list[Any]]:
    """For each item of each task, what the harness found: "acc", perhaps "acc_norm", and "log_probabilities"."""
    from lm_eval.api.task import ConfigurableTask
    from lm_eval.evaluator import evaluate
    from lm_eval.models.huggingface import HFLM

    scorer = HFLM(model, tokenizer=tokenizer, batch_size=batch_size)
    found = {}
    for name, file in files.items():
        task = ConfigurableTask(config=harness_config(name, file) | {"num_fewshot": 0})
        [samples] = evaluate(scorer, {f"local_{name}": task}, bootstrap_iters=0, log_samples=True)["samples"].values()
        samples.sort(key=lambda sample: sample["doc_id"])
        found[name] = [each | {"log_probabilities": [pair[0] for pair in each["filtered_resps"]]} for each in samples]
    return found


def run(bench: Bench) -> Iterator[Result]:
    import transformers

    if bench.data is None or not (bench.data / "tasks").exists():
        return
    files = shared_tasks(bench.data / "tasks", bench.scratch, int(os.environ.get("WORKBENCH_BENCH_ITEMS", "300")))
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
    their_tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    tokenizer = wb.load_tokenizer(MODEL)
    warm_up = bench.scratch / "warm_up.jsonl"
    warm_up.write_text('{"context": "Once upon a", "continuation": "time"}')
    harness_choices(model, their_tokenizer, {"warm_up": warm_up})
    wb.evaluate(model, wb.read_task(warm_up), tokenizer=tokenizer)

    for name, file in files.items():
        began = time.perf_counter()
        ours = wb.evaluate(model, wb.read_task(file), tokenizer=tokenizer).table()
        our_seconds = time.perf_counter() - began
        their_seconds = []
        for batch_size in (1, 16):
            began = time.perf_counter()
            theirs = harness_choices(model, their_tokenizer, {name: file}, batch_size)[name]
            their_seconds.append(time.perf_counter() - began)

        is_same = ours["accuracy"] == [sample["acc"] for sample in theirs]
        if "choice" in ours:
            is_same &= ours["choice"] == [np.argmax(sample["log_probabilities"]) for sample in theirs]
        if "acc_norm" in theirs[0]:
            is_same &= ours["normalised_accuracy"] == [sample["acc_norm"] for sample in theirs]
        job = f"{name}: the same choice on {is_same.sum():,} of {len(ours):,} items"
        peer = f"lm-eval: {min(their_seconds):.1f} s"
        yield Result(job, f"{our_seconds:.1f} s", peer, min(their_seconds) / our_seconds, "at least 1")
