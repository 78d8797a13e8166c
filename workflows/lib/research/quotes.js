// Whether a quote is in a source. Layout, case and the kind of quotation mark or dash do not count; all else does.

const IN_A_WORD = /[\p{Script=Latin}\p{N}]/u;
const plainTexts = new WeakMap();

function plain(text) {
  return text
    .normalize("NFKC")
    .toLowerCase()
    .replace(/^\[page \d+ of \d+[^\]\n]*\]$/gm, "")
    .replace(/\]\([^)\s]*\)/g, "")
    .replace(/[*_`\\[\]\u00ad]/g, "")
    .replace(/[\u2018\u2019\u201c\u201d"]/g, "'")
    .replace(/[\u2010-\u2015\u2212]/g, "-")
    .replace(/(\p{L})-\s*(?=\p{L})/gu, "$1")
    .replace(/[\s|]+/g, " ")
    .trim();
}

/** A quote may not start or end within a word or a number, as "5%" would within "25%" or "2.5%". */
function isWhole(text, start, end) {
  const joins = (a, b) => IN_A_WORD.test(a ?? "") && IN_A_WORD.test(b ?? "");
  const inNumber = (at) => /^\d[.,]\d$/.test(text.slice(at - 1, at + 2));
  const edges = joins(text[start - 1], text[start]) || joins(text[end - 1], text[end]);
  return !(edges || inNumber(start - 1) || inNumber(end));
}

export function isIn(quote, source) {
  if (!plainTexts.has(source)) plainTexts.set(source, plain(source.text));
  const text = plainTexts.get(source);
  const wanted = plain(quote).replace(/^['. ]+|['.,; ]+$/g, "");
  if (!wanted) return false;
  for (let at = text.indexOf(wanted); at >= 0; at = text.indexOf(wanted, at + 1)) {
    if (isWhole(text, at, at + wanted.length)) return true;
  }
  return false;
}

const QUOTED =
  /"([^"]+)"|“([^”]+)”|„([^“”]+)[“”]|«([^»]+)»|「([^」]+)」|(?<=^|\s)['‘](\S+(?: \S+){2,}?)['’](?![\p{L}\p{N}])/gu;

/** What a text puts in quotation marks. */
export const quotesIn = (text) => [...text.matchAll(QUOTED)].map((match) => match.slice(1).find(Boolean));
