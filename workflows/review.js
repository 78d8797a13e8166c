import { estimate, reviewFiles, reviewParts } from "deepagent";
import { Job, badInput, role, shape, verify } from "./lib/work.js";
import { SEVERITIES, around, bySeverity, isSame, locate, rowsOfFile, rowsOfPart } from "./lib/findings.js";
import { quoted } from "./lib/text.js";

export const meta = {
  description: "Code review by every reviewer, with verified findings",
  args: {
    paths: { type: "array", default: [], description: "Files, folders or globs; default: the whole workspace" },
    base: { description: "Review only what changed since the merge base with this git ref" },
    reviewers: { type: "array", default: [], description: "The subagents to use; default: all tagged reviewer" },
    verify: { type: "boolean", default: true, description: "Have a verifier confirm each finding" },
    dry_run: { type: "boolean", default: false, description: "Only plan, and estimate the cost" },
  },
};

const tagged = (await subagents()).filter(({ tags }) => tags.includes("reviewer")).map(({ name }) => name);
const names = args.reviewers.length ? args.reviewers : tagged;
if (!names.length) throw badInput('no subagent has "tags: [reviewer]"; add one, or run "deepagent init"');
const reviewers = new Map(await Promise.all(names.map(async (name) => [name, await role(name)])));
const verifier = await role(null, "verifier");
// Reviewers miss more in a long part, however large their context is.
const room = Math.min(40000, ...[...reviewers.values()].map((reviewer) => reviewer.room));

const { files, skipped, unreadable } = await reviewFiles({ paths: args.paths, base: args.base, reviewers: names, room });
const work = names.map((subagent) => {
  const own = files.filter((file) => file.reviewers.includes(subagent));
  return { subagent, tasks: own.reduce((sum, file) => sum + file.parts, 0), bytes: own.reduce((sum, file) => sum + file.bytes + 800 * file.parts, 0) };
});
const cost = await estimate({ work, enforce: !args.dry_run });
if (args.dry_run) return { findings: [], skipped, plan: { files: Object.fromEntries(files.map((file) => [file.path, file.reviewers])), ...cost } };

const job = new Job(verifier);
job.missing = unreadable.map(({ file, reason }) => ({ id: file, reason }));
const dropped = [];
const drop = (finding, reason) => void dropped.push({ ...finding, reason });

async function inspect(file, part, reviewer) {
  const finding = shape({ explanation: reviewer.text(250), line: { type: "integer" }, evidence: reviewer.text(200), severity: { enum: SEVERITIES } });
  const subject = file.old ? `the changes to ${file.path} (+ added, - removed); report only faults that they bring` : file.path;
  const order = "For each real fault give a short explanation, its line number, the code of that line as evidence, copied exactly, and the severity.";
  phase("Review");
  const { findings } = await reviewer.ask(file.path, `Review ${subject}:\n${quoted(part)}\n\n${order}`, shape({ findings: reviewer.listOf(finding, 1) }));
  return findings.map((found) => ({ file: file.path, reviewer: reviewer.name, ...found, part }));
}

/** The findings whose quote is really there, at its true line, grouped with their duplicates. */
function sift(claimed, rows) {
  const groups = [];
  for (const { part, ...finding } of claimed.sort(bySeverity)) {
    const place = locate(finding.evidence, finding.line, rowsOfPart(part)) ?? locate(finding.evidence, finding.line, rows);
    if (!place) drop(finding, "its evidence is not in the file");
    else {
      const placed = { ...finding, ...place };
      (groups.find(([first]) => isSame(first, placed)) ?? groups[groups.push([]) - 1]).push(placed);
    }
  }
  return groups;
}

/** The first of some duplicates that the verifier confirms. One weak wording must not sink the others. */
async function confirm(group, rows) {
  const refuted = new Set();
  for (const [index, finding] of group.entries()) {
    const { file, line, evidence, explanation } = finding;
    if (args.verify && !refuted.has(explanation)) {
      phase("Verify");
      const claim = `${explanation}\nIt is about this code, at or removed from line ${line}:\n${quoted(evidence.slice(0, verifier.room / 6))}`;
      const { confirmed, reason } = await verify(verifier, file, claim, around(line, rows, verifier.room >> 1));
      if (!confirmed) refuted.add(explanation), drop(finding, `the verifier did not confirm it: ${reason}`);
    } else if (args.verify) drop(finding, "a duplicate");
    if (refuted.has(explanation)) continue;
    const rest = group.slice(index + 1);
    for (const duplicate of rest) drop(duplicate, "a duplicate");
    return [{ ...finding, also_by: [...new Set(rest.map(({ reviewer }) => reviewer))].filter((name) => name !== finding.reviewer) }];
  }
  return [];
}

const results = await job.each(files.map((file) => ({ id: file.path, ...file })), async (file) => {
  const parts = await reviewParts({ path: file.path, old: file.old, room });
  const jobs = file.reviewers.flatMap((name) => parts.map((part) => ({ id: file.id, part, name })));
  const claimed = (await job.each(jobs, ({ part, name }) => inspect(file, part, reviewers.get(name)))).flat();
  if (!claimed.length) return [];
  const rows = rowsOfFile(await tools.readFile({ file_path: file.path }));
  return (await job.each(sift(claimed, rows).map((group) => ({ id: file.id, group })), ({ group }) => confirm(group, rows))).flat();
});

await job.close();
const gaps = new Map(job.missing.map(({ id, reason }) => [id, reason]));
const byPlace = (a, b) => (a.file === b.file ? a.line - b.line : a.file < b.file ? -1 : 1);
return {
  findings: results.flat().sort((a, b) => bySeverity(a, b) || byPlace(a, b)),
  reviewed: files.filter((file) => !gaps.has(file.path)).length,
  not_reviewed: [...gaps].map(([file, reason]) => ({ file, reason })),
  skipped,
  dropped: dropped.sort(byPlace),
};
