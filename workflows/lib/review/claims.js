// Asks the reviewers, and finds the place of each thing that they claim.
import { SEVERITIES, locate, rowsOfFile, rowsOfPart, spellingsOf } from "../findings.js";
import { bytes, packed, paragraphs, quoted } from "../text.js";
import { shape } from "../work.js";
import { subjectOf } from "./brief.js";

const SHORTEST_SEARCH = 8;
const MOST_FILES_TRIED = 5;
const ORDER =
  "For each real fault give a short explanation, its line number, the code of that line as evidence, " +
  "copied exactly, and the severity.";

const SCALE = "critical: exploitable, or loses data; high: ordinary use breaks; medium: rare input does; low: the rest";

function schemaFor(reviewer, more = {}) {
  const finding = shape({
    explanation: reviewer.text(250),
    line: { type: "integer" },
    evidence: reviewer.text(200),
    severity: { enum: SEVERITIES },
  });
  if (!reviewer.small) {
    const file = { type: "string", description: "The file that holds the evidence" };
    const severity = { enum: SEVERITIES, description: SCALE };
    finding.properties = { file, ...more, ...finding.properties, severity };
  }
  return shape({ findings: reviewer.listOf(finding, 1) });
}

/** What one reviewer claims about one part of a file. */
export async function inspectPart(brief, reviewer, file, part) {
  const breaks =
    file.status === "deleted" || !part ? "find what still depends on the old path or on what it held" : null;
  const aim = breaks ?? (file.old ? "report only faults that they bring, in this file or another" : null);
  const request = `Review ${subjectOf(file)}${aim ? `; ${aim}` : ""}${part ? `:\n${quoted(part)}` : "."}`;
  const description = paragraphs(request, await brief.rulesFor(file.path), ORDER);
  phase("Review");
  const { findings } = await reviewer.ask(file.path, description, schemaFor(reviewer), brief.shared);
  return findings.map((found) => ({ ...found, reviewer: reviewer.name, cause: file.path, shown: [{ file, part }] }));
}

/** The parts of some files, in as few lists of at most `size` bytes as they fit in. */
export function batchesOf(pieces, size) {
  return packed(pieces, size, ({ file, part }) => bytes(part) + bytes(subjectOf(file)) + 20);
}

/** What a reviewer with `scope: change` claims about the change, or about as much of it as fits. */
export async function inspectChange(brief, reviewer, shown, label) {
  const paths = [...new Set(shown.map(({ file }) => file.path))];
  const sections = shown.map(({ file, part }) => `## ${subjectOf(file)}${part ? `\n${quoted(part)}` : ""}`);
  const order = `${ORDER} Name the file that holds that line: it may be one that the change does not touch.`;
  const description = paragraphs(`Review ${label} as one.`, ...sections, await brief.rulesFor(...paths), order);
  const cause = { type: "string", description: "The changed, moved or deleted file that brings the fault" };
  phase("Review");
  const { findings } = await reviewer.ask(label, description, schemaFor(reviewer, { cause }), brief.shared);
  const inBatch = (name) => shown.find(({ file }) => [file.path, file.from].includes(tidy(name)))?.file.path;
  return findings.map((found) => {
    const cause = inBatch(found.cause) ?? inBatch(found.file) ?? (paths.length === 1 ? paths[0] : null);
    return { ...found, reviewer: reviewer.name, cause, shown };
  });
}

const tidy = (path) => path?.trim().replace(/^\.?\/|:\d+$/g, "") || undefined;

/** A file's numbered lines, or null if it cannot be read. */
export async function rowsOf(path) {
  try {
    return rowsOfFile(await tools.readFile({ file_path: path }));
  } catch {
    return null;
  }
}

/** The files that hold a quote's longest line, those that the claim points to first. */
async function filesWith({ evidence, explanation, line }) {
  const lines = (spellingsOf(evidence, String).at(-1) ?? "").split("\n").map((text) => text.trim());
  const longest = lines.reduce((a, b) => (b.length > a.length ? b : a));
  if (longest.length < SHORTEST_SEARCH) return [];
  const pattern = longest.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&").replace(/\s+/g, "\\s+");
  const matches = await tools.grep({ pattern }).catch(() => []);
  const fit = (match) => 2 * explanation.includes(match.path.split("/").at(-1)) + (match.line === line);
  return [...new Set(matches.sort((a, b) => fit(b) - fit(a)).map(({ path }) => path))].slice(0, MOST_FILES_TRIED);
}

/** The claim with its true file and lines, or null if its quote is nowhere. `read` gives a file's rows. */
export async function place({ shown, ...claim }, read) {
  async function inFile(path) {
    const parts = shown.filter(({ file, part }) => file.path === path && part).map(({ part }) => rowsOfPart(part));
    const seen = parts.flat();
    const kept = seen.filter((row) => !row.isRemoved);
    const found =
      locate(claim.evidence, claim.line, kept) ??
      locate(claim.evidence, claim.line, seen) ??
      locate(claim.evidence, claim.line, (await read(path)) ?? []);
    return found && { ...claim, ...found, file: path, cause: claim.cause ?? path };
  }

  for (const path of new Set([tidy(claim.file), ...shown.map(({ file }) => file.path)])) {
    const isGuess = path !== tidy(claim.file) && shown.length > 1;
    const placed = path && !isGuess && (await inFile(path));
    if (placed) return placed;
  }
  const removing = shown.filter(({ part }) => part && locate(claim.evidence, claim.line, rowsOfPart(part)));
  for (const path of [...(await filesWith(claim)), ...removing.map(({ file }) => file.path)]) {
    const placed = await inFile(path);
    if (placed) return placed;
  }
  return null;
}
