// Tells which findings are one fault, and which of them an earlier review or a dismissal already knows.
import { fingerprints } from "deepagent";
import { bySeverity, isSame, saysTheSame } from "../findings.js";
import { paragraphs, quoted, squeezed } from "../text.js";
import { shape } from "../work.js";

const NEAR_LINES = 10;
const MOST_ANCHORS = 8;
const MOST_COMPARED = 30;
const NO_DEFINITION =
  /^\s*(?:[})\]#*]|\/[/*]|(?:if|elif|else|for|while|do|try|catch|except|finally|with|switch|case|match)\b)/;
const GROUPS = shape({ groups: { type: "array", items: { type: "array", items: { type: "integer" } } } });

const indentOf = (text) => text.search(/\S/);
const telling = (evidence) =>
  evidence
    .split("\n")
    .map(squeezed)
    .filter((text) => /[\p{L}\p{N}]/u.test(text));

/** The definition that a line lies in, by indentation: the index of its first line, and its name. */
function scopeOf(index, rows) {
  let indent = indentOf(rows[index].text);
  for (let above = index - 1; above >= 0 && indent > 0; above--) {
    const { text } = rows[above];
    if (indentOf(text) < 0 || indentOf(text) >= indent || /^\s*[{)]/.test(text)) continue;
    if (!NO_DEFINITION.test(text)) return { start: above, name: squeezed(text.split("(")[0]) };
    indent = indentOf(text);
  }
  return { start: 0, name: "" };
}

/** A line by what does not change when lines move: its text, its scope, and how often that text comes before it there. */
function describeLine(index, rows) {
  const { start, name } = scopeOf(index, rows);
  const text = squeezed(rows[index].text);
  const repeats = rows.slice(start, index).filter((row) => row.text === rows[index].text).length;
  return [name, text, repeats];
}

/** The finding with `anchors`, a fingerprint of each of its lines, and `unique`, those that its file has only once. */
export async function anchored(finding, rows, movedFrom) {
  const present = finding.is_removed ? [] : rows.slice(finding.line - 1, finding.endLine);
  const own = present.filter((row) => telling(row.text).length).slice(0, MOST_ANCHORS);
  const lines = own.length ? own.map((row) => describeLine(row.line - 1, rows)) : [squeezed(finding.evidence)];
  const digests = await fingerprints({ values: lines.map((line) => [movedFrom ?? finding.file, line]) });
  const isUnique = (row) => !rows.some((other) => other !== row && other.text === row.text);
  const unique = own.filter(isUnique).map((row) => squeezed(row.text));
  return { ...finding, anchors: digests.map((digest) => digest.slice(0, 9)), unique };
}

/** Whether something known is about the same lines as a finding. */
function sharesLines(known, finding) {
  const anchors = [known.id.slice(1, 10), ...known.anchors];
  if (finding.anchors.some((anchor) => anchors.includes(anchor))) return true;
  const isSameFile = known.file === finding.file || known.fileIsGone;
  return isSameFile && telling(known.evidence).some((text) => finding.unique.includes(text));
}

function mayBeOne(a, b) {
  const isNear = a.file === b.file && Math.abs(a.line - b.line) <= NEAR_LINES;
  return isNear || (a.cause === b.cause && (a.file !== a.cause || b.file !== b.cause));
}

/** Lists of findings that may be one fault, each with what is known about its lines. */
export function clustersOf(findings, known) {
  const clusters = [];
  const byFile = new Map();
  for (const finding of findings) {
    const files = [...new Set([finding.file, finding.cause])];
    const hasRoomFor = ({ members }) => members.length < MOST_COMPARED && members.some((m) => mayBeOne(m, finding));
    let cluster = files.flatMap((file) => [...(byFile.get(file) ?? [])]).find(hasRoomFor);
    if (!cluster) {
      cluster = { id: finding.file, members: [] };
      clusters.push(cluster);
    }
    cluster.members.push(finding);
    for (const file of files) byFile.set(file, (byFile.get(file) ?? new Set()).add(cluster));
  }
  for (const cluster of clusters) {
    cluster.known = known.filter((entry) => cluster.members.some((member) => sharesLines(entry, member)));
  }
  return clusters;
}

function askWhichAreOne(id, faults, verifier) {
  const listed = faults.map(({ members, known }, index) => {
    const { file, line, cause, explanation, evidence } = members[0] ?? known[0];
    const origin = cause && cause !== file ? ` (brought by the change to ${cause})` : "";
    return `${index + 1}. ${file}${line ? `:${line}` : ""}${origin}: ${explanation}\n${quoted(evidence.slice(0, 500))}`;
  });
  const order =
    "Group these findings by their numbers. Findings belong together if they describe one fault, in other words or at " +
    "another place, so that one correction ends them all. Two different faults on one line stay apart.";
  phase("Merge");
  return verifier.ask(`merge ${id}`, paragraphs(...listed, order), GROUPS, { instructions: "" });
}

/** A cluster as its distinct faults: `{members, known}`. The verifier is asked only where words leave a doubt. */
export async function faultsOf(cluster, verifier) {
  const faults = [];
  for (const member of cluster.members) {
    const same = faults.find(({ members: [first] }) => first.file === member.file && isSame(first, member));
    if (same) same.members.push(member);
    else faults.push({ members: [member], known: [] });
  }
  const near = (entry) => faults.filter(({ members }) => members.some((member) => sharesLines(entry, member)));
  for (const entry of cluster.known.filter(({ explanation }) => explanation)) {
    const same = near(entry).find(({ members }) => saysTheSame(members[0], entry));
    if (same) same.known.push(entry);
    else faults.push({ members: [], known: [entry] });
  }
  if (faults.length > 1 && verifier && !verifier.small) {
    const { groups } = await askWhichAreOne(cluster.id, faults, verifier);
    const taken = new Set();
    for (const numbers of groups) {
      const [first, ...others] = [...new Set(numbers)].map((n) => faults[n - 1]).filter((f) => f && !taken.has(f));
      for (const fault of [first, ...others]) taken.add(fault);
      for (const other of others) {
        first.members.push(...other.members.splice(0));
        first.known.push(...other.known.splice(0));
      }
    }
  }
  // A dismissal that was made without the finding at hand has only an id to go by.
  for (const entry of cluster.known.filter(({ explanation }) => !explanation)) {
    const holder = faults.find(({ known }) => known.some(({ id }) => id === entry.id));
    const fresh = near(entry).filter(({ known }) => !known.length);
    (holder ?? fresh[Number(entry.id.split("-")[1] ?? 1) - 1])?.known.push(entry);
  }
  return faults.filter(({ members }) => members.length);
}

/** The most severe wording stands for a fault; among equals, the one at the place that breaks. */
export function firstOf(members) {
  const isElsewhere = (finding) => Number(finding.file !== finding.cause);
  return [...members].sort((a, b) => bySeverity(a, b) || isElsewhere(b) - isElsewhere(a));
}

/** The id of a finding that nothing knows yet. `taken` gains it. */
export function newId(finding, taken) {
  let id = `f${finding.anchors[0]}`;
  for (let number = 2; taken.has(id); number++) id = `f${finding.anchors[0]}-${number}`;
  taken.add(id);
  return id;
}
