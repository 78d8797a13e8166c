// What all the tasks of one review are told about the change and the project.
import { conventions, reviewParts } from "deepagent";
import { bytes, quoted, slices } from "../text.js";

/** The first of some lines that fit in `size` bytes, and how many do not. */
function fitting(lines, size) {
  const kept = [];
  for (const line of lines) {
    size -= bytes(line) + 1;
    if (size < 0) break;
    kept.push(line);
  }
  return [...kept, ...(kept.length < lines.length ? [`and ${lines.length - kept.length} more`] : [])].join("\n");
}

function overviewOf(change, size) {
  // Deletions and moves come first: no diff shows them to a reviewer of another file.
  const order = ["deleted", "moved", "changed", "added"];
  const files = order.flatMap((status) => change.files.filter((file) => file.status === status));
  const lines = files.map(({ path, status, from }) => `${status}: ${from ? `${from} -> ` : ""}${path}`);
  const each = Math.max(200, Math.floor(size / 3 / change.messages.length));
  const messages = change.messages.map((message) => `- ${slices(message, each)[0].trim().replaceAll("\n", "\n  ")}`);
  const sections = [`The files of the whole change:\n${quoted(fitting(lines, size / 2))}`];
  if (messages.length) {
    sections.push(`Its commit messages, which say what the author meant:\n${quoted(fitting(messages, size / 2))}`);
  }
  return sections.join("\n\n");
}

/** What became of a file, in a few words. */
export function subjectOf({ path, status, from, parts }) {
  if (status === "deleted") return `the deletion of ${path}`;
  if (status === "moved" && !parts) return `the move of ${from} to ${path}`;
  if (status === "moved") return `the changes to ${path} (moved from ${from}; + added, - removed)`;
  if (status === "changed") return `the changes to ${path} (+ added, - removed)`;
  return status === "added" ? `${path} (a new file)` : path;
}

/** `plan` is what reviewFiles gave for parts of `room` bytes. */
export async function briefOf(plan, room, overviewRoom) {
  const { change } = plan;
  const files = new Map([...plan.files, ...plan.removed].map((file) => [file.path, file]));
  const base = change?.base;
  const known = await conventions({ base, paths: [...files.keys()] });

  const partsOf = (file) => (file.parts ? reviewParts({ path: file.path, old: file.old, room }) : []);

  /** The nested instructions for some files. */
  async function rulesFor(...paths) {
    const { nested } = paths.every((path) => files.has(path)) ? known : await conventions({ base, paths });
    const applying = nested.filter(({ folder }) => paths.some((path) => path.startsWith(folder)));
    return applying.map(({ text }) => text).join("\n\n");
  }

  /** The diffs that bear on a finding, in at most `size` bytes. Of a long one, the part with its evidence. */
  async function diffsFor(finding, size) {
    const changed = change ? [...new Set([finding.cause, finding.file])].filter((path) => files.has(path)) : [];
    const sections = [];
    for (const file of changed.map((path) => files.get(path))) {
      const pieces = (await partsOf(file)).flatMap((part) => slices(part, Math.floor(size / changed.length)));
      const quote = finding.evidence.split("\n")[0].trim();
      const piece = pieces.find((piece) => piece.includes(quote)) ?? pieces[0];
      const extent = pieces.length > 1 ? ", in part" : "";
      sections.push(`Under review: ${subjectOf(file)}${extent}${piece ? `:\n${quoted(piece)}` : "."}`);
    }
    return sections.join("\n\n");
  }

  // The overview is background, so that a new commit does not void the results for files that it left alone.
  const shared = { instructions: known.general, background: change ? overviewOf(change, overviewRoom) : undefined };
  return { change, files, shared, partsOf, rulesFor, diffsFor };
}
