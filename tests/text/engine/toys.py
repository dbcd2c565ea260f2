"""Small stages of each kind, and what each should give in plain Python."""

import os
import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
import xxhash

from mypkg.text.engine.corpus_stages import CorpusStage, Marks, Records
from mypkg.text.stages import Cleaner, Rule, Scorer

WORD = re.compile(r"\S+ ?")


@dataclass(frozen=True)
class CommonWords(CorpusStage):
    """Cuts each word that occurs more than `most` times in the corpus, and drops a text that loses too many."""

    most: int
    max_cut: int | None = None
    measures = ("words cut",)

    def collect(self, block):
        found = [(index, word) for index, text in enumerate(block.texts) for word in WORD.finditer(text)]
        rows = [(xxhash.xxh32_intdigest(word[0].strip().encode()), *word.span()) for _, word in found]
        return Records(np.array([index for index, _ in found]), np.array(rows))

    def resolve(self, collected, workspace):
        return collected.group_by(0, workspace)

    def apply(self, groups, collected, records):
        owners, words = collected.read(records)
        is_cut = groups.read(records).size > self.most
        documents, counts = np.unique(owners[is_cut], return_counts=True)
        return Marks(documents, counts[:, None], cuts=np.column_stack([owners, words[:, 1:]])[is_cut])

    def rules(self):
        return (Rule("too common", "words cut", self.max_cut, "max", "max_cut"),)

    def plain(self, pairs):
        counts = Counter(word for _, text in pairs for word in text.split())
        kept = []
        for name, text in pairs:
            own = [word for word in WORD.findall(text) if counts[word.strip()] <= self.most]
            if self.max_cut is None or len(text.split()) - len(own) <= self.max_cut:
                kept.append((name, "".join(own)))
        return kept


@dataclass(frozen=True)
class AboveMean(CorpusStage):
    """Keeps the texts that are at least `least` characters longer than the mean."""

    least: float = 0
    measures = ("over the mean",)

    def collect(self, block):
        return Records.one_each(np.array([len(text) for text in block.texts]))

    def resolve(self, collected, workspace):
        return sum(int(chunk.values.sum()) for chunk in collected.chunks()) / collected.n_documents

    def apply(self, mean, collected, records):
        documents, lengths = collected.read(records)
        return Marks(documents, lengths[:, None] - mean)

    def rules(self):
        return (Rule("short", "over the mean", self.least, "min", "least"),)

    def plain(self, pairs):
        mean = sum(len(text) for _, text in pairs) / max(len(pairs), 1)
        return [(name, text) for name, text in pairs if len(text) - mean >= self.least]


@dataclass(frozen=True)
class Without(Cleaner):
    word: str

    def rewrite(self, block):
        return block.with_texts([text.replace(self.word, "").strip() for text in block.texts])

    def plain(self, pairs):
        return [(name, text.replace(self.word, "").strip()) for name, text in pairs]


@dataclass(frozen=True)
class Weighed(Scorer):
    """Scores a text by its length times `factor`. Loading leaves a folder named after the process in `log`."""

    log: str
    factor: int = 1
    measures = ("weight",)

    def load(self):
        os.makedirs(f"{self.log}/{os.getpid()}-{self.factor}")  # fails the second time
        return self.factor

    def measure(self, block):
        return np.array([[len(text) * self.loaded] for text in block.texts])
