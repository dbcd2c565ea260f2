"""A small call for each kind of result. Another `number` is another recipe."""

import io
import tarfile

import fsspec

import mypkg as wb

SERIAL = {"executor": wb.Serial(), "progress": False}
TRAINING = {"steps": 2, "model": wb.ModelConfig(layers=1, width=16, heads=2), "device": "cpu", "progress": False}


def corpus_of(number):
    return wb.Corpus.from_texts([f"Text {n} of corpus {number} has a few words. " * 3 for n in range(6)])


def tokens_of(number):
    """A store in memory, of which a run keeps a copy."""
    tok = wb.load_tokenizer("bytes")
    return wb.TokenStore.from_ids([[*document.text.encode(), tok.eos_id] for document in corpus_of(number)], tok)


def store(path, number, **options):
    wb.tokenize(corpus_of(number), "bytes", path, **SERIAL, **options)


def tokenizer(path, number, **options):
    wb.train_tokenizer(corpus_of(number), vocab_size=260 + number, reserve=False, path=path, **SERIAL, **options)


def saved_tokenizer(path, number, **options):
    wb.load_tokenizer("bytes").with_special_tokens([f"<{number}>"]).save(path, **options)


def run(path, number, **options):
    batches = wb.Batches(tokens_of(number), seq_len=32, batch_size=2)
    wb.train(batches, path, val=corpus_of(9), **TRAINING, **options)


def study(path, number, **options):
    variants = {f"Variant {number}": wb.Batches(tokens_of(number), seq_len=32, batch_size=2)}
    wb.ablate(variants, path, val=corpus_of(9), seeds=1, **TRAINING, **options)


def export(path, number, **options):
    wb.export(tokens_of(number), path, format="megatron", shard_tokens=300 * number, progress=False, **options)


def fim(path, number, **options):
    source = path.with_name(f"rows-{number}") / f"part-{number}"
    wb.export(tokens_of(number), source, format="hdf5", seq_len=32, progress=False)
    wb.fim_hdf5(source.parent, path, "bytes", epochs=3 - number, **SERIAL, **options)


def download(path, number, *, extract=True, **options):
    saved = io.BytesIO()
    with tarfile.open(fileobj=saved, mode="w") as archive:
        for name in ("a.txt", f"texts/{number}.txt"):
            archive.addfile(tarfile.TarInfo(name))
    url = f"memory://results/{number}.tar"
    fsspec.filesystem("memory").pipe(url, saved.getvalue())
    wb.download(url, path, extract=extract, progress=False, **options)


KINDS = {call.__name__: call for call in (store, tokenizer, saved_tokenizer, run, study, export, fim, download)}
