// The checks on a reviewer's findings that need no model.
import { squeezed } from "./text.js";

export const SEVERITIES = ["low", "medium", "high", "critical"];
export const bySeverity = (a, b) => SEVERITIES.indexOf(b.severity) - SEVERITIES.indexOf(a.severity);

const NUMBERED = /^([-+ ]?)(\d*)\| ?/;

export const rowsOfFile = (text) => text.split(/\r?\n/).map((line, index) => ({ line: index + 1, text: line }));

/** The lines of a part as its reviewer saw them. A removed line takes the number of the one before it. */
export function rowsOfPart(part) {
  let line = 1;
  return part.split("\n").map((row) => {
    const [prefix, , number] = NUMBERED.exec(row);
    return { line: (line = Number(number) || line), text: row.slice(prefix.length) };
  });
}

/** Where a quote really is, nearest to the line that was claimed: {line, endLine, evidence}, or null. */
export function locate(quote, claimed, rows) {
  const unnumbered = quote.split("\n").map((line) => line.replace(/^\s*[-+]?\d*(\| ?|\t)/, "")).join("\n");
  const filled = rows.map((row) => ({ ...row, flat: squeezed(row.text) })).filter((row) => row.flat);
  const whole = filled.map((row) => row.flat).join(" ");
  for (const wanted of [quote, unnumbered, unnumbered.replace(/^\s*`+(\w*\n)?|`+\s*$/g, "")].map(squeezed)) {
    if (wanted.length < 3) continue;
    let best = null;
    for (let at = -1, first = 0, start = 0; (at = whole.indexOf(wanted, at + 1)) >= 0; ) {
      while (start + filled[first].flat.length <= at) start += filled[first++].flat.length + 1;
      if (best && Math.abs(filled[first].line - claimed) >= Math.abs(best.line - claimed)) continue;
      let last = first;
      for (let end = start + filled[first].flat.length; end < at + wanted.length; ) end += filled[++last].flat.length + 1;
      const lines = filled.slice(first, last + 1).map((row) => row.text).join("\n");
      best = { line: filled[first].line, endLine: filled[last].line, evidence: lines.length > wanted.length + 500 ? wanted : lines };
    }
    if (best) return best;
  }
  return null;
}

const FILLER = new Set("the and that this with for are can which from into not its when will could may code line".split(" "));
const stems = (text) => new Set((text.toLowerCase().match(/[\p{L}\p{N}]{2,}/gu) ?? []).filter((word) => !FILLER.has(word)).map((word) => word.slice(0, 5)));

/** Two findings are one if they are about the same lines and say much the same. */
export function isSame(a, b) {
  if (a.line > b.endLine || b.line > a.endLine) return false;
  const [first, second] = [stems(a.explanation), stems(b.explanation)];
  return [...first].filter((word) => second.has(word)).length >= Math.min(first.size, second.size) * 0.4;
}

/** The numbered lines around a line, as many as fit. */
export function around(line, rows, room) {
  for (let reach = 60; ; reach >>= 1) {
    const shown = rows.slice(Math.max(0, line - 1 - reach), line + reach).map((row) => `${row.line}| ${row.text}`).join("\n");
    if (shown.length <= room || !reach) return shown.slice(0, room);
  }
}
