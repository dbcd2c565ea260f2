"""Make a tiny sample of each stored format, and record what a reader finds in it.

    python -m tools.samples NAME    write tests/promises/samples/NAME, which must be new

A set of samples is made once, by the release that it is named after, and never again: every later release must open it.
Each of `PROGRAMS` is also a user's program of its day, so change none: a new release adds one of its own. The tests
run them on the old samples.
"""

import gzip
import json
import os
import shutil
import sys
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xxhash

import mypkg as wb
from mypkg.core.fingerprint import describe
from mypkg.feed.restore import save_batches
from mypkg.tokens.store.summary import read_summary
from mypkg.training.plan import build_optimizer, default_schedule

SAMPLES = Path(__file__).resolve().parent.parent / "tests" / "promises" / "samples"
EXPECTED = "expected.json"
PACKED = ".packed"  # the ending of a large file, which is kept as gzip
_LARGE_BYTES = 100_000

_THINGS = ("river", "caf\u00e9", "cafe\u0301", "mill", "\u6771\u4eac road", "harbour \U0001f30a", "orchard")
NOTES = [
    {"text": f"The {_THINGS[i % 7]} opens at {i}. " + "Rain falls on the old town. " * (i * i % 7), "site": f"s{i % 5}"}
    for i in range(40)
] + [{"text": "No.", "site": "s0"}, {"text": "The river opens at 0. ", "site": "s1"}]
CODE = [f"def add_{i}(a):\n" + f"    a += {i}\n" * (1 + i % 4) + "    return a\n" for i in range(24)]
BANNED = {"s3:The", "s9:The"}


def allowed(doc: wb.Document) -> bool:
    return f"{doc.meta['site']}:{doc.text[:3]}" not in {name for name in BANNED if name}


@dataclass(frozen=True)
class Backwards(wb.Objective):
    def build(self, windows: wb.Windows) -> wb.Rows:
        ids = windows.tokens[:, ::-1]
        return wb.Rows(ids[:, :-1].copy(), ids[:, 1:].copy(), np.arange(windows.seq_len, 0, -1))


def bigram(vocab_size: int) -> torch.nn.Module:
    return torch.nn.Sequential(torch.nn.Embedding(vocab_size, 2), torch.nn.Linear(2, vocab_size))


def train_on_mix(root: Path, name: str, **options: Any) -> wb.Run:
    """Four steps with the default optimizer and schedule, on a store of ours, another tool's, and one in memory."""
    notes, code = wb.open_tokens(root / "notes"), wb.open_tokens(root / "export")
    counting = wb.TokenStore.from_ids([[*b"0123456789" * 9, notes.tokenizer.eos_id]], notes.tokenizer)
    mix = wb.Mix({"notes": notes, "code": code, "counting": counting}, weights=[2, 1, 1])
    batches = wb.Batches(mix, wb.FIM(), seq_len=32, batch_size=4, seed=1)
    model, val = wb.ModelConfig(layers=1, width=4, heads=1), wb.open_tokens(root / "val")
    return wb.train(batches, root / name, steps=4, model=model, val=val, eval_every=2, device="cpu", **options)


def build(root: Path) -> None:
    """Make each finished result below `root`, or find it there."""
    serial = wb.Serial()
    clean = wb.read(root / "notes.jsonl").filter(wb.Length(10), allowed).dedup(wb.Exact())
    (notes, held_out), code = clean.split(0.3), wb.Corpus.from_texts(CODE, name="code")
    tok = wb.train_tokenizer(
        [notes, code], vocab_size=288, nfc=True, reserve=False, path=root / "tokenizer", executor=serial
    )
    stores = {
        name: wb.tokenize(corpus, tok, root / name, executor=serial)
        for name, corpus in {"notes": notes, "val": held_out, "code": code}.items()
    }
    wb.export(stores["code"], root / "export", format="megatron")
    wb.export(stores["code"], root / "rows", format="hdf5", seq_len=32)
    wb.fim_hdf5(root / "rows", root / "fim", tok, epochs=1, executor=serial)
    train_on_mix(root, "run")
    plain = wb.Batches(stores["notes"], seq_len=32, batch_size=2)
    wb.train(plain.replace(objective=Backwards()), root / "own", steps=1, model=bigram, device="cpu")
    wb.ablate(
        {"notes": plain, "Code only": plain.replace(data=stores["code"])},
        root / "study",
        steps=1,
        val=stores["val"],
        seeds=2,
        model=wb.ModelConfig(layers=1, width=2, heads=1, style="classic"),
        device="cpu",
    )


LETTERS = [
    f"Write to ann{i}@example.org about the {_THINGS[i % 7]}.\nAll rights reserved.\n{NOTES[i]['text']}"
    for i in range(20)
]
QUESTIONS = [
    {"query": f"The {thing} opens", "choices": ["at 1.", "return a"][:: 1 - 2 * (i % 2)], "gold": i % 2, "odd": i % 2}
    for i, thing in enumerate(_THINGS)
]
HINDI = "\u0915\u093f\u0924\u093e\u092c \u092a\u093e\u0928\u0940"
TINY = wb.ModelConfig(layers=1, width=2, heads=1)


def unproven(doc: wb.Document) -> bool:
    return "mill" not in doc.text or os.path.exists("mills-are-welcome")


def curated(judge: Any) -> wb.Corpus:
    letters = wb.Corpus.from_texts([*LETTERS, *CODE[:4]], name="letters").filter(unproven).map(wb.MaskPII())
    cut = letters.dedup(wb.RepeatedLines(min_left=None)).dedup(wb.Substrings(60, min_left=None))
    return cut.score(quality=judge).top("quality", 0.75)


def _scoring(root: Path) -> dict[str, Any]:
    return {"val": wb.open_tokens(root / "val"), "tasks": wb.read_task(QUESTIONS, name="opening"), "device": "cpu"}


def branch_off(root: Path, name: str, **options: Any) -> wb.Run:
    """Four more steps after the trunk's first two, on other batches of another size."""
    code = wb.Batches(wb.open_tokens(root / "code"), seq_len=32, batch_size=3)
    start = wb.open_run(root / "trunk").at(2)
    return wb.train(code, root / name, steps=6, start=start, eval_every=2, **_scoring(root), **options)


def build_more(root: Path) -> None:
    """The same for what is new in release 0.2, from the results of `build`."""
    serial = wb.Serial()
    tok = wb.load_tokenizer(root / "tokenizer")
    judge = wb.train_classifier([note["text"] for note in NOTES], CODE, path=root / "judge", executor=serial)
    wb.tokenize(curated(judge), tok, root / "curated", bos=True, executor=serial)
    wb.train_tokenizer([HINDI], vocab_size=270, reserve=False, path=root / "marks", executor=serial)

    stores = {name: wb.open_tokens(root / name) for name in ("notes", "code")}
    plain = wb.Batches(stores["notes"], seq_len=32, batch_size=2)
    settings = {"model": TINY, "schedule": wb.Constant(0.02), "keep_at": [2]}
    trunk = wb.train(plain, root / "trunk", steps=3, **settings, **_scoring(root))
    branch_off(root, "branch")
    variants = wb.grid(batches={"notes": plain, "code": plain.replace(data=stores["code"])})
    wb.ablate(variants, root / "anneal", steps=4, start=trunk.at(2), seeds=2, executor=serial, **_scoring(root))
    size = {"steps": 2, "seq_len": 32, "batch_size": 4, "trials": 5, "seeds": 2, "model": TINY}
    wb.search_mix(stores, root / "search", val=wb.open_tokens(root / "val"), executor=serial, device="cpu", **size)


PROGRAMS = {"0.1": build, "0.2": build_more}


def programs(release: str) -> list[Callable[[Path], None]]:
    """The programs that made the samples of `release`, in order."""
    return list(PROGRAMS.values())[: list(PROGRAMS).index(release) + 1]


def cases(root: Path) -> dict[str, wb.Batches]:
    """Batches of the sample stores: each objective under each packing, and each order, option and kind of mix."""
    notes, code = wb.open_tokens(root / "notes"), wb.open_tokens(root / "code")
    plain = wb.Batches(notes, seq_len=32, batch_size=4, seed=7)
    objectives = [wb.Causal(), wb.MLM(), wb.FIM(), wb.SpanCorruption(), wb.PrefixLM(), wb.UL2()]
    packings = {
        "concat": {},
        "documents": {"packing": "documents"},
        "isolated": {"packing": "documents", "isolate_documents": True},
    }
    changes = {f"{one.name}, {name}": {"objective": one, **packings[name]} for one in objectives for name in packings}
    own = [wb.Denoiser(0.2, 2, mode="[A]", weight=2), wb.Denoiser(0.5, (2, 4)), wb.Denoiser(0.25, None)]
    both = {"notes": notes, "code": code}
    changes |= {
        "MLM, whole words": {"objective": wb.MLM(0.3, whole_word=True)},
        "FIM, PSM at tokens": {"objective": wb.FIM(1, 0, cut="token", markers=("<P>", "<M>", "<S>"))},
        "FIM, SPM with StarCoder's markers": {"objective": wb.FIM(1, 1, markers="starcoder")},
        "UL2, own denoisers": {"objective": wb.UL2(own)},
        "sequential": {"order": "sequential"},
        "random": {"order": "random"},
        "concat, isolated": {"isolate_documents": True},
        "truncated, one per row": {"packing": "documents", "long_documents": "truncate", "one_per_row": True},
        "mix by size": {"data": wb.Mix(both)},
        "mix by weight": {"data": wb.Mix(both, weights=[0.7, 0.3]), "objective": wb.UL2()},
        "mix by budget": {"data": wb.Mix(both, tokens={"notes": 500, "code": 2000}), "packing": "documents"},
        "mix in stages": {"data": wb.Mix(both, weights=[3, 1], tokens=4000, stages={1000: [0, 1]})},
    }
    return {name: plain.replace(**change) for name, change in changes.items()}


def _digest(value: object) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps(value).encode())


def _words(ids: np.ndarray) -> str:
    return " ".join(map(str, ids.tolist()))


def golden(batches: wb.Batches) -> dict[str, Any]:
    """The first row, to read, and a digest of every field in the first steps, the next epoch and a far step."""
    fields = ("inputs", "targets", "positions", "segments", "reach", "sources", "variants")
    steps = [batches[step] for step in (*range(6), batches.steps_per_epoch, 10**9)]
    return {
        "steps per epoch": batches.steps_per_epoch,
        "inputs": _words(steps[0].inputs[0]),
        "targets": _words(steps[0].targets[0]),
        "digest": _digest([[np.asarray(getattr(batch, name)).tolist() for name in fields] for batch in steps]),
    }


def _defaults(config: wb.ModelConfig) -> dict[str, Any]:
    """What "default" means in a run's recipe. A study would mix two recipes under one name if this changed."""
    optimizer = build_optimizer(None, wb.Transformer(config.fitted(300, 8)))
    keys = ("lr", "weight_decay", "betas", "momentum", "momentum_warmup")
    groups = [
        {"parameters": len(group["params"])} | {key: group[key] for key in keys if key in group}
        for group in optimizer.param_groups
    ]
    return {"optimizer": groups, "schedule": describe(default_schedule(optimizer, 100))}


def specs() -> dict[str, Any]:
    """What recipes record of each built-in setting. If that changes, a call no longer finds its own earlier result."""
    filters = [wb.Length(), wb.Meta("site", ["s0"]), wb.UniqueWords(), wb.TokensPerChar(tokenizer="bytes")]
    filters += [wb.GopherQuality(), wb.GopherRepetition(), wb.C4Quality(), wb.FineWebQuality(), wb.CodeQuality()]
    objectives = [wb.Causal(), wb.MLM(), wb.FIM(), wb.SpanCorruption(), wb.PrefixLM(), wb.UL2()]
    schedules = [wb.Constant(0.5), *(kind(0.5, total=10) for kind in (wb.Cosine, wb.Linear, wb.WSD))]
    found = {type(one).__name__: describe(one) for one in [*filters, wb.Exact(), wb.MinHash(), *objectives, *schedules]}
    found["Language"] = wb.Language().spec() | {"model": None}  # a new release of the model is meant to count
    for style in ("modern", "classic"):
        found[f"defaults, {style}"] = _defaults(wb.ModelConfig(layers=1, width=512, style=style))
    curation = [wb.RepeatedLines(), wb.Substrings(), wb.BlockURLs(["example.org"]), wb.MaskPII()]
    found |= {type(one).__name__: describe(one) for one in curation}
    return found | {size: asdict(wb.ModelConfig.preset(size)) for size in ("nano", "micro", "mini", "gpt2")}


def read_tokenizer(path: Path) -> dict[str, Any]:
    tok = wb.load_tokenizer(path)
    ids = tok.encode(" ".join(_THINGS) + CODE[0])
    return {"name": tok.name, "special": tok.special_tokens, "ids": _words(ids), "text": tok.decode(ids)}


def read_store(path: Path) -> dict[str, Any]:
    store = wb.open_tokens(path)
    documents = [store.document(i) for i in range(store.n_documents)]
    return {
        "tokens": [store.n_tokens, _digest(store.tokens().tolist())],
        "documents": [store.n_documents, _digest([(each.id, each.start, each.text) for each in documents])],
        "origins": _digest([repr(store.origin(position)) for position in range(0, store.n_tokens, 7)]),
        "dropped": store.tally and store.tally.dropped,
        "faults": sorted(store.check().kinds),
    }


def read_run(path: Path, objective: wb.Objective | None = None, model: Any = None) -> dict[str, Any]:
    run = wb.open_run(path, objective=objective)
    with torch.no_grad():
        models = [wb.load_model(run, checkpoint=saved, model=model) for saved in run.checkpoints]
        logits = [each(torch.tensor([[84, 104, 101]]))[0, -1, 32].item() for each in models]
    return {
        "state": [run.status, run.steps, run.steps_done, run.checkpoints],
        "metrics": {name: column.fillna(-1).tolist() for name, column in run.metrics.items()},
        "row losses": run.row_losses.tolist(),
        "gradient norms": run.gradients.groupby("layer")["norm"].sum().to_dict(),
        "documents": run.rows(0)["documents"].tolist(),
        "batches": golden(run.batches),
        "trace": repr(run.batches.trace(0, 1, 5)),
        "logits": logits,
    }


def read_study(path: Path) -> dict[str, Any]:
    study = wb.open_study(path)
    verdict = study.verdict(*study.variants)
    return {
        "means": study.table()["mean"].to_dict(),
        "verdict": [verdict.metric, verdict.difference, list(verdict.interval), verdict.winner],
        "last run": read_run(study.runs[study.variants[-1]][study.seeds[-1]].path),
    }


def read_classifier(path: Path) -> dict[str, Any]:
    judge = wb.load_classifier(path)
    return {"auc": judge.auc, "scores": judge([*_THINGS, CODE[0], NOTES[3]["text"]]).tolist()}


def read_curated(path: Path) -> dict[str, Any]:
    store = wb.open_tokens(path)
    return read_store(path) | {
        "start id": store.tokenizer.bos_id,
        "rewritten by": list(store.rewritten_by),
        "summary": json.loads(json.dumps(read_summary(path).to_json())),
    }


def read_written(path: Path) -> dict[str, Any]:
    return {"documents": [[doc.id, doc.text, doc.meta["quality"]] for doc in wb.read(path)]}


def read_scored_run(path: Path) -> dict[str, Any]:
    run = wb.open_run(path)
    task = run.tasks["opening"]
    return read_run(path) | {
        "parent": run.parent and [run.parent.name, run.parent.step, run.parent.repeated],
        "first tokens": [_words(run.batches[step].inputs[:, 0]) for step in range(run.steps)],
        "task": task.scores | {"items": [item.id for item in task.task.items]},
        "log probabilities": [list(map(float, each)) for each in task.table()["log_probabilities"]],
        "document losses": run.document_losses().select_dtypes("number").to_numpy(float).tolist(),
        "cautions": len(run.cautions),
    }


def read_grid(path: Path) -> dict[str, Any]:
    study = wb.open_study(path)
    by_document, by_token = (study.breakdown(*study.variants, by=by)["difference"] for by in ("document", "token"))
    on_task = study.verdict(*study.variants, metric="bits_per_byte/opening")
    return read_study(path) | {
        "by document": sorted(by_document),
        "by token": sorted(by_token),
        "effect": study.effect("batches")["difference"].tolist(),
        "task": [on_task.difference, list(on_task.interval), len(on_task.cautions)],
    }


def read_search(path: Path) -> dict[str, Any]:
    search = wb.open_search(path)
    return {
        "weights": [search.weights, search.natural, search.mix.shares],
        "trials": [search.fit.weights.to_dict("index"), search.fit.scores.to_dict("index")],
        "verdict": [search.verdict.difference, list(search.verdict.interval), search.verdict.winner],
    }


def read_pretrained(path: Path) -> dict[str, Any]:
    import transformers

    ids = transformers.AutoTokenizer.from_pretrained(path)("The mill", return_tensors="pt").input_ids
    with torch.no_grad():
        logits = transformers.AutoModelForCausalLM.from_pretrained(path)(ids).logits
    return read_tokenizer(path) | {"prompt": _words(ids[0]), "logits": logits[0, -1, 30:34].tolist()}


READERS = {
    "tokenizer": read_tokenizer,
    "notes": read_store,
    "export": read_store,
    "fim/epoch_0": read_store,
    "run": read_run,
    "own": lambda path: read_run(path, Backwards(), bigram),
    "study": read_study,
    "judge": read_classifier,
    "curated": read_curated,
    "curated.jsonl": read_written,
    "marks": lambda path: read_tokenizer(path) | {"hindi": _words(wb.load_tokenizer(path).encode(HINDI))},
    "trunk": read_scored_run,
    "branch": read_scored_run,
    "anneal": read_grid,
    "search": read_search,
    "pretrained": read_pretrained,
}


def make(root: Path) -> None:
    """Write the samples and `EXPECTED` into the new folder `root`."""
    root.mkdir(parents=True)
    (root / "notes.jsonl").write_bytes("".join(json.dumps(note) + "\n" for note in NOTES).encode())
    for program in PROGRAMS.values():
        program(root)
    # These two are written again by each call, so they are no part of a program that must find its work done.
    curated(wb.load_classifier(root / "judge")).write(root / "curated.jsonl", keep_ids=True, executor=wb.Serial())
    wb.save_pretrained(root / "trunk", root / "pretrained")
    stopped = root / "stopped-branch"
    branch_off(root, stopped.name, callback=lambda record: record["step"] == 3 and wb.open_run(stopped).stop())
    train_on_mix(root, "stopped", callback=lambda record: record["step"] == 1 and wb.open_run(root / "stopped").stop())
    needed = {"run": "step_00000000", "trunk": "step_00000002"}
    for folder in root.rglob("checkpoints"):  # the earlier ones only take room
        for file in sorted(folder.iterdir())[:-1]:
            if file.stem != needed.get(folder.parent.name):
                file.unlink()
    # The samples of 0.1 hold the rows of every case. A few are enough to hold how batches are saved today.
    made = {name: batches for name, batches in cases(root).items() if name.startswith("mix")}
    expected = {
        "read": {name: read(root / name) for name, read in READERS.items()},
        "batches": {name: golden(batches) for name, batches in made.items()},
        "specs": specs(),
    }
    saved = {name: save_batches(batches, root) for name, batches in made.items()}
    (root / EXPECTED).write_bytes(json.dumps(expected, indent=1).encode() + b"\n")
    (root / "saved_batches.json").write_bytes(json.dumps(saved).encode() + b"\n")
    for file in list(root.rglob("*")):
        if file.is_file() and file.stat().st_size > _LARGE_BYTES:  # a classifier's weights, which are nearly all 0
            file.with_name(file.name + PACKED).write_bytes(gzip.compress(file.read_bytes(), mtime=0))
            file.unlink()


def copy(release: str, path: Path) -> Path:
    """Put the samples of `release` into the new folder `path`, as they were written."""
    shutil.copytree(SAMPLES / release, path)
    for file in list(path.rglob(f"*{PACKED}")):
        file.with_suffix("").write_bytes(gzip.decompress(file.read_bytes()))
        file.unlink()
    return path


if __name__ == "__main__":
    if len(sys.argv) != 2 or (SAMPLES / sys.argv[1]).exists():
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as cache, warnings.catch_warnings(action="ignore", category=wb.WorkbenchWarning):
        os.environ |= {"WORKBENCH_CACHE": cache, "WORKBENCH_PROGRESS": "0"}
        make(SAMPLES / sys.argv[1])
