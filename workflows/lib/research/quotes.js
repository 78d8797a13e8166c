// Finds a quote in a source. Layout, case and the kind of quotation mark or dash do not count; all else does.
import { squeezed } from "../text.js";

const IN_A_WORD = /[\p{Script=Latin}\p{N}]/u;
const PAGE = /^\[page (\d+) of \d+[^\]\n]*\]$/;
const BREAKS = [
  /(?<=[.!?])\s+|(?<=[。！？])|\n\s*\n/,
  /\n(?=[|#]|[ \t]*(?:[-*+]|\d+\.) |\[page \d)|(?<=\||\[page \d+ of \d+[a-z ]*\])\n/,
  /```(?<=(?:^|\n)[ \t]*```)[^\n`]*(?:\n|$)/,
];
const BREAK = new RegExp(BREAKS.map(({ source }) => source).join("|"));
const FENCE_OR_HEADING = /^[ \t]*```[\s\S]*?^[ \t]*```|^#{1,6} +(.+)|^(\w.*)\r?\n([=~^-])\3{2,}[ \t]*$/gm;
const HAS_HEADINGS = /^https?:|\.(md|markdown|mdx|rst|txt)$|(^|\/)[A-Z]+$/;
const LONGEST_SENTENCE = 500;
const indexes = new WeakMap();

const withoutMarkup = (text) =>
  text
    .replace(/!?\[([^\]]*)\]\((?:[^()\s]|\([^()\s]*\))*\)/g, "$1")
    .replace(/(<sup>)?\\?\[+\d+\\?\]+(<\/sup>)?/g, "")
    .replace(/(\{[\w:]+\}|:[\w:]+:)(?=`)/g, "")
    .replace(/\*\*|`|\\(?=\W)|^#+ /g, "");

function plain(text) {
  return withoutMarkup(text)
    .replace(/[\u00b2\u00b3\u00b9\u2070-\u2079]+/g, "^$&")
    .normalize("NFKC")
    .toLowerCase()
    .replace(/[*_\\[\]\u00ad]/g, "")
    .replace(/[\u2018\u2019\u201c\u201d"]/g, "'")
    .replace(/[\u2010-\u2015\u2212]/g, "-")
    .replace(/(\p{L})-\s*(?=\p{L})/gu, "$1")
    .replace(/[\s|]+/g, " ")
    .replace(/([。!?]) (?=[^\0-\xff])/g, "$1")
    .trim();
}

/** A source's plain text, and where each of its sentences ends in that. */
function indexOf(source) {
  const index = { text: "", sentences: [] };
  const texts = source.text
    .split(BREAK)
    .flatMap((text) => (text.length > LONGEST_SENTENCE ? text.split("\n") : [text]));
  let [page, start] = [null, 0];
  for (const text of texts) {
    const at = source.text.indexOf(text, start);
    start = at + text.length;
    const marker = PAGE.exec(text.trim());
    const own = marker ? "" : plain(text);
    if (marker) page = Number(marker[1]);
    if (!own) continue;
    const joins = !index.text || (/[。!?]$/.test(index.sentences.at(-1).own) && /^[^\0-\xff]/.test(own));
    index.text += joins ? own : ` ${own}`;
    index.sentences.push({ text, own, page, at, end: index.text.length });
  }
  return index;
}

/** A quote may not start or end within a word or a number, as "5%" would within "25%", "2.5%" or "-5%". */
function isWhole(text, start, end) {
  const joins = (a, b) => IN_A_WORD.test(a ?? "") && IN_A_WORD.test(b ?? "");
  const inNumber = (at) => /^\d[.,^]\d$/.test(text.slice(at - 1, at + 2));
  const isSigned = /(^| )-\d$/.test(text.slice(Math.max(0, start - 2), start + 1));
  const edges = joins(text[start - 1], text[start]) || joins(text[end - 1], text[end]);
  return !(edges || isSigned || inNumber(start - 1) || inNumber(end));
}

/** The heading under which a position in a source lies, if any. */
export function headingAt(source, position) {
  if (!HAS_HEADINGS.test(source.id)) return null;
  source.headings ??= [...source.text.matchAll(FENCE_OR_HEADING)].filter((match) => match[1] ?? match[2]);
  const match = source.headings.findLast(({ index }) => index <= position);
  return match ? squeezed(withoutMarkup(match[1] ?? match[2])).slice(0, 80) : null;
}

/** Where a reader finds a sentence: its page, or its line and its heading. */
function placeOf(source, { page, at }) {
  if (page) return `page ${page}`;
  const heading = headingAt(source, at);
  const line = !source.isPage && `line ${source.text.slice(0, at).split("\n").length}`;
  return [line, heading && `under “${heading}”`].filter(Boolean).join(", ");
}

/** The whole sentences that hold a quote, in the source's own words, since a part of one may say its opposite. */
export function passageOf(quote, source) {
  if (!indexes.has(source)) indexes.set(source, indexOf(source));
  const { text, sentences } = indexes.get(source);
  const wanted = plain(quote).replace(/^['. ]+|['.,; ]+$/g, "");
  let at = wanted ? text.indexOf(wanted) : -1;
  while (at >= 0 && !isWhole(text, at, at + wanted.length)) at = text.indexOf(wanted, at + 1);
  if (at < 0) return null;
  const first = sentences.findIndex(({ end }) => end > at);
  const last = sentences.findIndex(({ end }) => end >= at + wanted.length);
  const around = sentences.slice(first, last + 1).map((sentence) => withoutMarkup(sentence.text));
  const whole = squeezed(around.join(" "));
  const isTooLong = whole.length > quote.length + 2 * LONGEST_SENTENCE;
  return { quote: isTooLong ? `… ${squeezed(quote)} …` : whole, place: placeOf(source, sentences[first]) };
}

const QUOTED =
  /"([^"]+)"|“([^”]+)”|„([^“”]+)[“”]|«([^»]+)»|「([^」]+)」|(?<=^|\s)['‘](\S+(?: \S+){2,}?)['’](?![\p{L}\p{N}])/gu;

/** What a text puts in quotation marks. One with a gap counts as its parts. */
export function quotesIn(text) {
  const quotes = [...text.matchAll(QUOTED)].map((match) => match.slice(1).find(Boolean));
  return quotes.flatMap((quote) => quote.split(/\s*\[?(?:\.\.\.|…)\]?\s*/)).filter(Boolean);
}
