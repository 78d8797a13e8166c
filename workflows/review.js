import { estimate, reviewFiles, reviewParts } from "deepagent";
import { SEVERITIES, around, byPlace, bySeverity, isSame, locate, rowsOfFile, rowsOfPart } from "./lib/findings.js";
import { quoted } from "./lib/text.js";
import { Job, badInput, role, shape, verify } from "./lib/work.js";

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

// Reviewers miss more in a long part, however large their context is.
const LARGEST_PART = 40000;
const BYTES_AROUND_A_PART = 800;

const reviewers = await chooseReviewers();
const verifier = await role(null, "verifier");
const room = Math.min(LARGEST_PART, ...[...reviewers.values()].map((reviewer) => reviewer.room));
const job = new Job(verifier);
const dropped = [];

async function chooseReviewers() {
  const tagged = (await subagents()).filter(({ tags }) => tags.includes("reviewer")).map(({ name }) => name);
  const names = args.reviewers.length ? args.reviewers : tagged;
  if (!names.length) throw badInput('no subagent has "tags: [reviewer]"; add one, or run "deepagent init"');
  const roles = await Promise.all(names.map((name) => role(name)));
  return new Map(roles.map((reviewer) => [reviewer.name, reviewer]));
}

/** The tasks and bytes that one reviewer will be given. */
function workOf(subagent, files) {
  const work = { subagent, tasks: 0, bytes: 0 };
  for (const file of files.filter((file) => file.reviewers.includes(subagent))) {
    work.tasks += file.parts;
    work.bytes += file.bytes + BYTES_AROUND_A_PART * file.parts;
  }
  return work;
}

function drop(finding, reason) {
  dropped.push({ ...finding, reason });
}

/** What one reviewer claims about one part of a file. */
async function inspect(file, part, reviewer) {
  const finding = shape({
    explanation: reviewer.text(250),
    line: { type: "integer" },
    evidence: reviewer.text(200),
    severity: { enum: SEVERITIES },
  });
  const subject = file.old
    ? `the changes to ${file.path} (+ added, - removed); report only faults that they bring`
    : file.path;
  const order =
    "For each real fault give a short explanation, its line number, the code of that line as evidence, " +
    "copied exactly, and the severity.";
  const description = `Review ${subject}:\n${quoted(part)}\n\n${order}`;
  phase("Review");
  const { findings } = await reviewer.ask(file.path, description, shape({ findings: reviewer.listOf(finding, 1) }));
  return findings.map((found) => ({ file: file.path, reviewer: reviewer.name, ...found, part }));
}

/** The findings whose quote is really there, at its true line, grouped with their duplicates. */
function groupFindings(claimed, rows) {
  const groups = [];
  for (const { part, ...finding } of claimed.sort(bySeverity)) {
    const { evidence, line } = finding;
    const place = locate(evidence, line, rowsOfPart(part)) ?? locate(evidence, line, rows);
    if (!place) {
      drop(finding, "its evidence is not in the file");
      continue;
    }
    const placed = { ...finding, ...place };
    const group = groups.find(([first]) => isSame(first, placed));
    if (group) group.push(placed);
    else groups.push([placed]);
  }
  return groups;
}

function askVerifier({ file, line, evidence, explanation }, rows) {
  const code = quoted(evidence.slice(0, verifier.room / 6));
  const claim = `${explanation}\nIt is about this code, at or removed from line ${line}:\n${code}`;
  phase("Verify");
  return verify(verifier, file, claim, around(line, rows, Math.floor(verifier.room / 2)));
}

/** The first of some duplicates that the verifier confirms, or null. One weak wording must not sink the others. */
async function confirm(group, rows) {
  const refuted = new Set();
  for (const [index, finding] of group.entries()) {
    if (refuted.has(finding.explanation)) {
      drop(finding, "a duplicate");
      continue;
    }
    const { confirmed, reason } = args.verify ? await askVerifier(finding, rows) : { confirmed: true };
    if (!confirmed) {
      refuted.add(finding.explanation);
      drop(finding, `the verifier did not confirm it: ${reason}`);
      continue;
    }
    const duplicates = group.slice(index + 1);
    for (const duplicate of duplicates) drop(duplicate, "a duplicate");
    const others = duplicates.map(({ reviewer }) => reviewer).filter((name) => name !== finding.reviewer);
    return { ...finding, also_by: [...new Set(others)] };
  }
  return null;
}

async function reviewFile(file) {
  const parts = await reviewParts({ path: file.path, old: file.old, room });
  const assignments = file.reviewers.flatMap((name) => parts.map((part) => ({ id: file.path, part, name })));
  const claims = await job.each(assignments, ({ part, name }) => inspect(file, part, reviewers.get(name)));
  if (!claims.flat().length) return [];
  const rows = rowsOfFile(await tools.readFile({ file_path: file.path }));
  const groups = groupFindings(claims.flat(), rows).map((group) => ({ id: file.path, group }));
  const findings = await job.each(groups, ({ group }) => confirm(group, rows));
  return findings.filter(Boolean);
}

async function review() {
  const names = [...reviewers.keys()];
  const { paths, base } = args;
  const { files, skipped, unreadable } = await reviewFiles({ paths, base, reviewers: names, room });
  const agents = new Set(args.verify ? [...names, verifier.name] : names);
  const cost = await estimate({ work: [...agents].map((name) => workOf(name, files)), enforce: !args.dry_run });
  if (args.dry_run) {
    const assigned = Object.fromEntries(files.map((file) => [file.path, file.reviewers]));
    return { findings: [], skipped, plan: { files: assigned, ...cost } };
  }

  job.missing = unreadable.map(({ file, reason }) => ({ id: file, reason }));
  const items = files.map((file) => ({ id: file.path, ...file }));
  const findings = (await job.each(items, reviewFile)).flat();
  await job.close();
  const gaps = new Map(job.missing.map(({ id, reason }) => [id, reason]));
  return {
    findings: findings.sort((a, b) => bySeverity(a, b) || byPlace(a, b)),
    reviewed: files.filter((file) => !gaps.has(file.path)).length,
    not_reviewed: [...gaps].map(([file, reason]) => ({ file, reason })),
    skipped,
    dropped: dropped.sort(byPlace),
  };
}

await review();
