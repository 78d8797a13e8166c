// The checks on a reviewer's findings that need no model.
import { squeezed } from "./text.js";

export const SEVERITIES = ["low", "medium", "high", "critical"];

const NUMBERED = /^[-+ ]?(\d*)\| ?/;
const FILLER = new Set(
  "the and that this with for are can which from into not its when will could may code line".split(" "),
);

export function bySeverity(a, b) {
  return SEVERITIES.indexOf(b.severity) - SEVERITIES.indexOf(a.severity);
}

export function byPlace(a, b) {
  if (a.file === b.file) return a.line - b.line;
  return a.file < b.file ? -1 : 1;
}

export function rowsOfFile(text) {
  return text
    .replace(/\r?\n$/, "")
    .split(/\r?\n/)
    .map((line, index) => ({ line: index + 1, text: line }));
}

/** The lines of a part as its reviewer saw them. A removed line takes the number of the one before it. */
export function rowsOfPart(part) {
  let line = 1;
  return part.split("\n").map((row) => {
    const [prefix, number] = NUMBERED.exec(row);
    if (number) line = Number(number);
    return { line, text: row.slice(prefix.length), isRemoved: row.startsWith("-") };
  });
}

/** A quote as it was given, without the line numbers that a model may have copied, and without its fences too. */
export function spellingsOf(quote, tidy = squeezed) {
  const lines = quote.split("\n").map((line) => line.replace(/^\s*[-+]?\d*(\| ?|\t)/, ""));
  const unnumbered = lines.join("\n");
  const unfenced = unnumbered.replace(/^\s*`+(\w*\n)?|`+\s*$/g, "");
  return [quote, unnumbered, unfenced].map(tidy).filter((spelling) => spelling.length >= 3);
}

/** For each place where `wanted` stands, whatever its white space, the rows that it covers. */
function* occurrences(wanted, rows) {
  const filled = [];
  let whole = "";
  for (const row of rows) {
    const flat = squeezed(row.text);
    if (!flat) continue;
    whole += `${flat} `;
    filled.push({ ...row, end: whole.length - 1 });
  }
  let first = 0;
  for (let at = whole.indexOf(wanted); at >= 0; at = whole.indexOf(wanted, at + 1)) {
    while (filled[first].end <= at) first++;
    let last = first;
    while (filled[last].end < at + wanted.length) last++;
    yield filled.slice(first, last + 1);
  }
}

/** Where a quote really is, nearest to the line that was claimed: {line, endLine, evidence, is_removed}, or null. */
export function locate(quote, claimed, rows) {
  const distance = (covered) => Math.abs(covered[0].line - claimed);
  for (const wanted of spellingsOf(quote)) {
    let nearest = null;
    for (const covered of occurrences(wanted, rows)) {
      if (!nearest || distance(covered) < distance(nearest)) nearest = covered;
    }
    if (!nearest) continue;
    const lines = nearest.map((row) => row.text).join("\n");
    const evidence = lines.length > wanted.length + 500 ? wanted : lines;
    const is_removed = nearest.every((row) => row.isRemoved);
    return { line: nearest[0].line, endLine: nearest.at(-1).line, evidence, is_removed };
  }
  return null;
}

function stemsOf(text) {
  const words = text.toLowerCase().match(/[\p{L}\p{N}]{2,}/gu) ?? [];
  return new Set(words.filter((word) => !FILLER.has(word)).map((word) => word.slice(0, 5)));
}

/** Whether two findings share that much of their words. The names in the code say nothing: any finding has those. */
export function saysTheSame(a, b, share = 0.4) {
  if (a.explanation === b.explanation) return true;
  const inCode = stemsOf(`${a.evidence} ${b.evidence}`);
  const [first, second] = [a, b].map(({ explanation }) =>
    [...stemsOf(explanation)].filter((stem) => !inCode.has(stem)),
  );
  const shared = first.filter((stem) => second.includes(stem));
  return shared.length > 0 && shared.length >= Math.min(first.length, second.length) * share;
}

/** Two findings are one if they are about the same lines and say much the same. */
export function isSame(a, b) {
  return a.line <= b.endLine && b.line <= a.endLine && saysTheSame(a, b);
}

/** The numbered lines around a line, as many as fit. */
export function around(line, rows, room) {
  for (let reach = 60; ; reach = Math.floor(reach / 2)) {
    const near = rows.slice(Math.max(0, line - 1 - reach), line + reach);
    const shown = near.map((row) => `${row.line}| ${row.text}`).join("\n");
    if (shown.length <= room || !reach) return shown.slice(0, room);
  }
}
