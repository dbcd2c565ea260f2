// What a query finds, and in which order. The search box shows it, and the build checks it: see tools/docs/search.py.
import * as pagefind from "./pagefind/pagefind.js";

// A plain word such as `text` may not be meant as an argument, so only so many of the calls that take it lead.
const CALLS_FOR_A_WORD = 2;
const STEM_LETTERS = 3; // the forms of a word, such as "copy" and "copies", share this many

await pagefind.options({
  excerptLength: 24,
  ranking: { termSimilarity: 5, metaWeights: { title: 5, identifiers: 0.5, trail: 0.5, address: 0 } },
});

// For a word that it does not know, Pagefind falls back to any beginning of it, even a single letter.
async function isKnown(word) {
  const stem = word.match(/[\p{L}\p{N}]+/u)?.[0].slice(0, STEM_LETTERS);
  if (!stem) return true; // punctuation, which Pagefind passes over
  const { results } = await pagefind.search(word);
  if (!results.length) return false;
  const { content, meta } = await results[0].data();
  return [content, meta.title, meta.identifiers, meta.trail].join(" ").toLowerCase().includes(stem);
}

// Every result holds all the words. First come the entries and pages that one of them names, then calls and commands
// that take the query as an argument, then the rest of the manual, and last the source chapters.
// Each result has `data()`, which fetches its `meta` and its `excerpt`.
export async function search(query) {
  const words = query.toLowerCase().replace(/\bwb\.|[()=]/g, " ").trim();
  if (!words || (await Promise.all(words.split(/[\s.]+/).map(isKnown))).includes(false)) return [];
  const among = async (filters, sort) => (await pagefind.search(words.replaceAll(".", " "), { filters, sort })).results;
  const ranked = [
    ...(await among({ name: { any: [words, ...words.split(/\s+/)] } })),
    ...(await among({ argument: words }, { place: "asc" })).slice(0, /[_-]/.test(words) ? undefined : CALLS_FOR_A_WORD),
    ...(await among({ part: "manual" })),
    ...(await among({ part: "source" })),
  ];
  return [...new Map(ranked.map((result) => [result.id, result])).values()];
}
