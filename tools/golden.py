"""Golden values: what each built-in stage measures and what the readers read, as kept in tests/text/golden.json.

    python -m tools.golden    write that file anew. It refuses to change values whose version was not raised.

Cached results are filed under a stage's `version`, and under `ENGINE_VERSION`. If code measured or read differently
under the same version, users would be served stale results. tests/text/test_golden.py fails when that happens.

A new stage is found by itself, and is run with its defaults. It needs a line in `STAGE_CASES` only if it has required
arguments, options that reach other code, or a measure that is the same for all texts.
A case may be added at any time. Never edit the texts in `TEXTS`.
"""

import bz2
import csv
import gzip
import hashlib
import importlib
import inspect
import io
import json
import lzma
import math
import os
import pkgutil
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import mypkg as wb
import mypkg.text
from mypkg.text.dedup.contamination import Decontamination
from mypkg.text.documents import Block
from mypkg.text.engine import cache
from mypkg.text.engine.corpus_stages import CorpusStage
from mypkg.text.engine.functions import FilterFunction, MapFunction, Split, SplitById
from mypkg.text.engine.reference_stages import ReferenceStage
from mypkg.text.engine.scores import Score
from mypkg.text.io.formats import FORMATS
from mypkg.text.scorers.top import Top
from mypkg.text.stages import DocumentStage, Stage

FILE = Path(__file__).resolve().parent.parent / "tests" / "text" / "golden.json"
TEXTS = FILE.with_name("golden_texts.jsonl")
COMMAND = "python -m tools.golden"
ENGINE = "ENGINE_VERSION"  # the name of the readers' entry. Every other entry is named after a stage's class

Values = dict[str, list[Any]]  # what one case gave
Entry = dict[str, Any]  # {"version": a number, "cases": the values of each case, by name}

# For each class, the cases besides its defaults.
STAGE_CASES: dict[str, dict[str, Callable[[], Stage]]] = {
    "Length": {"bytes": lambda: wb.Length(unit="bytes"), "words": lambda: wb.Length(unit="words")},
    "Meta": {"allowed": lambda: wb.Meta("lang", "en"), "bounds": lambda: wb.Meta("quality.score", min=2)},
    "GopherQuality": {"stop words": lambda: wb.GopherQuality(stop_words=["и", "в", "的", "我们", "the lower"])},
    "C4Quality": {
        "rules off": lambda: wb.C4Quality(max_lorem_ipsum=None, max_braces=None, min_sentences=None),
        "line rules off": lambda: wb.C4Quality(
            min_sentences=None,
            require_end_mark=False,
            min_line_words=None,
            max_word_length=None,
            remove_citations=False,
            remove_javascript=False,
            policy_phrases=[],
        ),
    },
    "FineWebQuality": {"shorter lines": lambda: wb.FineWebQuality(short_line_length=6)},
    "CodeQuality": {"short header": lambda: wb.CodeQuality(header_lines=2)},
    "Language": {
        "several, whole texts": lambda: wb.Language("de", "zh", "ar", sample_chars=None),
        "excerpts": lambda: wb.Language("en", sample_chars=100),
    },
    "MinHash": {
        "numbers alike": lambda: wb.MinHash(keep_numbers=False),
        "loose": lambda: wb.MinHash(ngram=2, bands=20, rows=2, seed=1),
    },
    "Split": {"rest": lambda: Split(0.3, False), "second": lambda: Split(0.3, True, seed=1, depth=1)},
    "SplitById": {"rest": lambda: SplitById(0.3, False), "second": lambda: SplitById(0.3, True, seed=1, depth=1)},
    "Decontamination": {
        "13-grams": lambda: Decontamination(held_out().recipe, 13, 0.1),
        "3-grams": lambda: Decontamination(held_out().recipe, 3, 0.1),
        "phrases": lambda: Decontamination(held_out().recipe, 30, 0.1, 2),
    },
    "BlockURLs": {
        "listed": lambda: wb.BlockURLs(["news.example/0", "ads.example"], words=["1"]),
        "whole site": lambda: wb.BlockURLs(["news.example"]),
        "another field": lambda: wb.BlockURLs(["ads.example"], field="link", keep_missing=True),
    },
    "ExtractText": {"resiliparse": lambda: wb.ExtractText("resiliparse")},
    "RepeatedLines": {"first copies": lambda: wb.RepeatedLines(1, keep_first=True), "all": lambda: wb.RepeatedLines(1)},
    "Substrings": {"short": lambda: wb.Substrings(20)},
    "Top": {"half": lambda: Top("quality.score", 0.5), "lowest": lambda: Top("quality.score", 0.2, lowest=True)},
    "TokensPerChar": {"bytes": lambda: wb.TokensPerChar(1.5, "bytes")},
}
# The default tokenizer would be fetched from the hub.
WITHOUT_DEFAULTS = {"TokensPerChar"}
# They run a user's code, so any change to the package discards what they cached. A built-in scorer has its own version.
UNVERSIONED = {FilterFunction, MapFunction, Score}
# Texts that follow those of `TEXTS`, for the stages that would find nothing to do in those.
MORE_TEXTS = {
    "ExtractText": [
        "<html><body><nav>Home</nav><article><p>The ferry leaves at nine.</p></article></body></html>",
        "<html><body></body></html>",
    ],
    "MaskPII": ["Mail ann@example.org, ring +1 415 555 0132, ping 93.184.216.34, key " + "AKIA" + "A1B2" * 4],
    "RepeatedLines": ["Home\nNews\nThe tide is out.", "Home\nNews"],
}
# No text can vary these in a way that holds on every machine. The stage's own tests do.
CONSTANT_MEASURES = {"ExtractText: too slow", "ExtractText: failed"}

DIGITS = 9  # of each measurement
# Language adds float32 logarithms and rounds to four places, so another processor may differ by one in the last.
TOLERANCES = {"Language": 2e-4}


def built_in_stages() -> dict[str, type[Stage]]:
    """Every class of the package whose instances measure documents, by name."""
    for name in wb.__all__:
        getattr(wb, name)  # imports its module
    for module in pkgutil.walk_packages(mypkg.text.__path__, "mypkg.text."):  # some stages have no public name
        importlib.import_module(module.name)
    stages = {}
    for module_name, module in sorted(sys.modules.items()):
        if not module_name.startswith("mypkg."):
            continue
        for cls in vars(module).values():
            is_stage = isinstance(cls, type) and issubclass(cls, DocumentStage | CorpusStage | ReferenceStage)
            if is_stage and cls.__module__ == module_name and not inspect.isabstract(cls) and cls not in UNVERSIONED:
                stages[cls.__name__] = cls
    return stages


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, default=repr).encode()).hexdigest()[:8]


def _number(value: float) -> float | None:
    """`value` as short JSON. None stands for NaN."""
    if math.isnan(value):
        return None
    return int(value) if value.is_integer() else float(f"{value:.{DIGITS}g}")


# Stages


def _records() -> list[dict[str, Any]]:
    return [json.loads(line) for line in TEXTS.read_bytes().splitlines()]


def texts(more: Sequence[str] = ()) -> wb.Corpus:
    """The corpus that every stage is run on. No reader takes part, so a change to one leaves these values alone."""
    metas = [*_records(), *({"text": text} for text in more)]
    return wb.Corpus.from_texts([meta.pop("text") for meta in metas], metas)


def held_out() -> wb.Corpus:
    """Some of the texts, and pieces of others."""
    chosen = [record["text"] for record in _records()[::4]]
    return wb.Corpus.from_texts([*chosen, *(text[20:140] for text in chosen), "hello, WORLD"], name="held out")


def corpus_values(corpus: wb.Corpus) -> Values:
    """The measurements of all documents, the original of each copy, and a digest of each kept document."""
    quiet = {"executor": wb.Serial(), "progress": False}
    table = corpus.measurements(**quiet).drop(columns=["kept", "reason"])
    values: Values = {column: list(map(_number, table[column].tolist())) for column in table}
    values["copies"] = [[drop.id, drop.duplicate_of] for drop in corpus.drops(**quiet) if drop.duplicate_of]
    values["kept"] = [f"{page.id} {_digest([page.text, page.meta])}" for page in corpus]
    return values


def _array_digest(array: Any) -> str:
    array = np.asarray(array)
    items = list(map(_number, array.ravel().tolist())) if array.dtype.kind == "f" else array.ravel().tolist()
    return _digest([array.dtype.name, array.shape, items])


def _collected(stage: Stage, block: Block) -> list[str]:
    """Digests of what a stage caches besides its measurements."""
    if isinstance(stage, CorpusStage):
        return list(map(_array_digest, stage.collect(block)))
    if isinstance(stage, ReferenceStage):
        index = stage.build_index(stage.collect(block))
        return [f"{name} {_array_digest(array)}" for name, array in sorted(index.items())]
    return []


def _can_use_defaults(cls: type[Stage]) -> bool:
    try:
        inspect.signature(cls).bind()
    except TypeError:
        return False
    return cls.__name__ not in WITHOUT_DEFAULTS


def stage_entry(cls: type[Stage]) -> Entry:
    """What the class measures now, in each of its cases."""
    makers: dict[str, Callable[[], Stage]] = {"defaults": cls} if _can_use_defaults(cls) else {}
    makers |= STAGE_CASES.get(cls.__name__, {})
    source = texts(MORE_TEXTS.get(cls.__name__, ())).source
    [part] = source.parts()
    cases = {}
    for name, make in makers.items():
        stage = make()
        values = corpus_values(wb.Corpus(source, [stage])) | {"collected": _collected(stage, part.load())}
        cases[name] = {key: items for key, items in values.items() if items}
    return {"version": vars(cls).get("version"), "cases": cases}


# Readers

_SEPARATOR = "<|end|>"
_LARGE_RECORDS = 16_000  # about 10 MB, which makes three parts
_LARGE_COPIES = 8  # together they are more than one range of files


def _table_bytes(rows: list[dict[str, Any]], delimiter: str) -> bytes:
    file = io.StringIO()
    writer = csv.DictWriter(file, list(rows[0]), delimiter=delimiter)
    writer.writeheader()
    writer.writerows(rows)
    return file.getvalue().encode()


def _parquet_bytes(rows: list[dict[str, Any]]) -> bytes:
    file = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), file, row_group_size=5000)
    return file.getvalue()


def _arrow_bytes(rows: list[dict[str, Any]]) -> bytes:
    file = io.BytesIO()
    table = pa.Table.from_pylist(rows)
    with pa.ipc.new_stream(file, table.schema) as writer:
        writer.write_table(table, max_chunksize=5000)
    return file.getvalue()


def _wet_bytes(rows: list[dict[str, Any]]) -> bytes:
    records = []
    for row in rows:
        text = (row["text"] or "").encode()
        head = f"WARC/1.1\r\nWARC-Type: conversion\r\nWARC-Target-URI: https://example.org/{row['n']}\r\n"
        head += f"WARC-Date: 2024-05-18T01:58:10Z\r\nContent-Type: text/plain\r\nContent-Length: {len(text)}\r\n\r\n"
        records.append(head.encode() + text + b"\r\n\r\n")
    return b"".join(records)


# For each input format, the bytes of a file that holds these rows.
WRITERS: dict[str, Callable[[list[dict[str, Any]]], bytes]] = {
    "jsonl": lambda rows: "".join(json.dumps(row) + "\n" for row in rows).encode(),
    "json": lambda rows: json.dumps(rows, indent=1).encode(),
    "csv": lambda rows: _table_bytes(rows, ","),
    "tsv": lambda rows: _table_bytes(rows, "\t"),
    "parquet": _parquet_bytes,
    "arrow": _arrow_bytes,
    "warc": _wet_bytes,
    "text": lambda rows: _SEPARATOR.join(row["text"] or "" for row in rows).encode(),
}


def _odd_files() -> dict[str, bytes]:
    """Files that are compressed, packed, in other encodings, damaged, or to be left out."""
    lines = b'{"text": "one", "tags": ["a"], "more": {"n": 1.5}}\n\n{"text": "two"}\r\n'
    western = "Un café très sucré, à emporter.\r\nMerci beaucoup.\r\n"
    zipped = io.BytesIO()
    with zipfile.ZipFile(zipped, "w") as archive:
        archive.writestr("b/lines.jsonl", lines)
        archive.writestr("a.txt", "A member.")
    tarred = io.BytesIO()
    with tarfile.open(fileobj=tarred, mode="w:gz") as tar:
        member = tarfile.TarInfo("inner/lines.jsonl")
        member.size = len(lines)
        tar.addfile(member, io.BytesIO(lines))
    return {
        "lines.jsonl.gz": gzip.compress(lines),
        "lines.jsonl.bz2": bz2.compress(lines),
        "lines.jsonl.xz": lzma.compress(lines),
        "lines.jsonl.zst": pa.compress(lines, "zstd", asbytes=True),
        "packed.zip": zipped.getvalue(),
        "packed.tar.gz": tarred.getvalue(),
        "no_ending": lines,
        "damaged.jsonl": lines + b'{broken\n{"text": 5}\n{"other": "field"}\n{"text": null}\n[1]\n{"text": "last"}',
        "ragged.csv": b"text,n\nfirst,1\nsecond,2,3\nthird\nfourth,4\n",
        "utf8.txt": western.encode("utf-8-sig"),
        "utf16.txt": western.encode("utf-16"),
        "western.txt": western.encode("cp1252"),
        "empty.txt": b"",
        ".hidden.txt": b"Hidden.",
        "picture.png": b"\x89PNG\r\n\x1a\n" + bytes(64),
    }


def _tool_files() -> dict[str, bytes]:
    """Partitions, side files, containers of many documents, bad bytes, and values that orjson would change."""
    far_date = pa.array([10**15], pa.timestamp("ms"))
    dated = io.BytesIO()
    pq.write_table(pa.table({"text": ["late"], "seen": far_date}), dated)
    return {
        "table/lang=en/year=2020/part-00000.parquet": dated.getvalue(),
        "table/_temporary/part-00000.parquet": dated.getvalue(),
        "numbers.jsonl": json.dumps({"text": "exact", "id": 2**127 + 1, "loss": math.inf}).encode(),
        "columns.json": b'{"text": {"0": "one", "1": "two"}, "n": {"0": 1, "1": 2}}',
        "lines.jsonl.lz4": pa.compress(b'{"text": "packed"}', "lz4", asbytes=True),
        "data_0.dat": b"%016d%b" % (3, b"one") * 2,
        "dump.xml": b"<corpus><doc>One</doc><doc>Two</doc></corpus>",
        "joined.tsv": b'n\ttext\n1\t"one\n2\ttwo"\n3\tthree\n',
        "fr/2020/damaged.txt": "déjà vu".encode() + b"\xff",
    }


def reader_cases(folder: Path) -> Iterator[tuple[str, wb.Corpus]]:
    """Corpora of every kind of source, by name. Their files are written into `folder`."""
    import datasets

    all_texts = [record["text"] for record in _records()]
    small = [{"text": text, "n": n} for n, text in enumerate([*all_texts, None])]
    large = [{"text": f"{n} {all_texts[n % len(all_texts)] * 2}", "n": n} for n in range(_LARGE_RECORDS)]
    for size, rows in (("small", small), ("large", large)):
        for file_format in FORMATS:
            path = folder / f"{size}.{file_format}"
            path.write_bytes(WRITERS[file_format](rows))
            yield path.name, wb.read(path, on_error="skip", separator=_SEPARATOR if file_format == "text" else None)
        yield f"{size} data set", wb.read_hf(datasets.Dataset.from_list(rows), on_error="skip")
    yield "large list", wb.Corpus.from_texts(row["text"] for row in large)

    (folder / "copies").mkdir()
    for number in range(_LARGE_COPIES):
        (folder / "copies" / f"{number}.jsonl").write_bytes((folder / "large.jsonl").read_bytes())
    yield "many large files", wb.read(folder / "copies")

    (folder / "odd").mkdir()
    for name, content in _odd_files().items():
        (folder / "odd" / name).write_bytes(content)
    yield "odd files", wb.read(folder / "odd", include="*", on_error="skip")
    yield "shuffled files", wb.read(folder / "odd", include="*", on_error="skip", shuffle_files=1)

    for name, content in _tool_files().items():
        (folder / "tools" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "tools" / name).write_bytes(content)
    yield "files of tools", wb.read(folder / "tools", include="*", on_error="skip", encoding_errors="replace")


def source_values(corpus: wb.Corpus) -> Values:
    """For each part its number of documents and digests of their ids, texts and metas; and the skipped records."""
    values: Values = {"documents": [], "ids": [], "texts": [], "metas": [], "skipped": []}
    for part in corpus.source.parts():
        block = part.load()
        values["documents"].append(len(block))
        values["ids"].append(_digest(block.ids))
        values["texts"].append(_digest(block.texts))
        values["metas"].append(_digest(block.metas))
        # Without their details, which quote the messages of libraries.
        values["skipped"] += [f"{record.id} {record.reason}" for record in block.skipped]
    return values


def engine_entry() -> Entry:
    """What the readers read now, in each of their cases."""
    with tempfile.TemporaryDirectory() as folder:
        cases = {name: source_values(corpus) for name, corpus in reader_cases(Path(folder))}
    return {"version": cache.ENGINE_VERSION, "cases": cases}


# Comparing


def pinned() -> dict[str, Entry]:
    """The entries of the file, by name."""
    return json.loads(FILE.read_text("utf-8"))


def _is_same(old: object, new: object, tolerance: float) -> bool:
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(_is_same(a, b, tolerance) for a, b in zip(old, new, strict=True))
    if isinstance(old, int | float) and isinstance(new, int | float):
        return abs(old - new) <= tolerance
    return old == new


def _changes(name: str, old: Entry, new: Entry) -> Iterator[str]:
    """Each list of values that differs, in the cases that both entries have."""
    for case, new_values in new["cases"].items():
        old_values = old["cases"].get(case, new_values)
        for key in old_values | new_values:
            if not _is_same(old_values.get(key), new_values.get(key), TOLERANCES.get(name, 0)):
                yield f"{key!r} ({case})"


def constant_measures(entry: Entry) -> list[str]:
    """The measures of a stage that have one value in all cases, so that they could not show a change."""
    seen: dict[str, set[Any]] = {}
    for values in entry["cases"].values():
        for measure in values.keys() - {"kept", "copies", "collected", *CONSTANT_MEASURES}:
            seen.setdefault(measure, set()).update(values[measure])
    # A stage may leave a column unmeasured, as Meta does when it is given values.
    return sorted(measure for measure, found in seen.items() if len(found) < 2 and found != {None})


def refusal(name: str, old: Entry | None, new: Entry) -> str | None:
    """Why `new` may not take the place of `old` in the file, or None if it may."""
    version = name if name == ENGINE else f"{name}.version"
    if new["version"] is None:
        return f"{name} must declare a version of its own: write `version = 1` in its class, then run {COMMAND}"
    if not new["cases"]:
        return f"{name} cannot be made with its defaults: add a case to STAGE_CASES, then run {COMMAND}"
    if name != ENGINE and constant_measures(new):
        return f"{constant_measures(new)} never vary: give {name} a case in STAGE_CASES in which they do"
    if old is None or new["version"] > old["version"]:
        return None
    if new["version"] < old["version"]:
        return f"{version} went back from {old['version']} to {new['version']}, under which other results may be cached"
    changes = list(_changes(name, old, new))
    if changes:
        return (
            f"These golden values changed, so cached results would be stale: {', '.join(changes)}. "
            f"If that is meant, raise {version}, then run {COMMAND}"
        )
    return None


def fault(name: str, old: Entry | None, new: Entry) -> str | None:
    """What to do if the file's entry `old` is not what the code gives now, or None if it is."""
    refused = refusal(name, old, new)
    if refused:
        return refused
    if old is None or old["version"] != new["version"] or old["cases"].keys() != new["cases"].keys():
        return f"{name} has no golden values for its present version and cases: run {COMMAND}"
    return None


def _as_json(value: object, indent: str = "") -> str:
    """JSON with each list on one line, so that a diff names the measure that changed."""
    if not isinstance(value, dict):
        return json.dumps(value)
    lines = [f"{indent} {json.dumps(key)}: {_as_json(item, indent + ' ')}" for key, item in value.items()]
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


def write(entries: dict[str, Entry]) -> None:
    """Make these the entries of the file, or exit with the reasons why they may not be."""
    old = pinned()
    refusals = [refusal(name, old.get(name), entry) for name, entry in entries.items()]
    if any(refusals):
        sys.exit("\n".join(filter(None, refusals)))
    FILE.write_text(_as_json(dict(sorted(entries.items()))) + "\n", "utf-8", newline="\n")


def main() -> None:
    with tempfile.TemporaryDirectory() as empty_cache:  # the user's own cache would answer with the old values
        os.environ["WORKBENCH_CACHE"] = empty_cache
        os.environ["WORKBENCH_PROGRESS"] = "0"
        write({ENGINE: engine_entry()} | {name: stage_entry(cls) for name, cls in built_in_stages().items()})


if __name__ == "__main__":
    main()
