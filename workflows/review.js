import { estimate, fingerprints, incomplete, needsSandbox, reviewFiles, reviewSoFar } from "deepagent";
import { around, byPlace, bySeverity, isSame } from "./lib/findings.js";
import { briefOf } from "./lib/review/brief.js";
import { batchesOf, inspectChange, inspectPart, place, rowsOf } from "./lib/review/claims.js";
import { History } from "./lib/review/history.js";
import { anchored, clustersOf, faultsOf } from "./lib/review/identity.js";
import { Prover } from "./lib/review/proofs.js";
import { paragraphs, quoted } from "./lib/text.js";
import { Job, badInput, role, verify } from "./lib/work.js";

export const meta = {
  description: "Code review by every reviewer, with verified findings",
  args: {
    paths: { type: "array", default: [], description: "Files, folders or globs; default: the whole workspace" },
    base: { description: "Review only what changed since the merge base with this git ref" },
    reviewers: { type: "array", default: [], description: "The subagents to use; default: all tagged reviewer" },
    verify: { type: "boolean", default: true, description: "Have a verifier confirm each finding" },
    prove: { type: "boolean", default: false, description: "Have a test written for each finding, and run it" },
    needs_proofs: { type: "boolean", default: false, description: "It is incomplete if a prover gives no result" },
    fix: { type: "boolean", default: false, description: "Prove, then draft a patch as virtual files" },
    dry_run: { type: "boolean", default: false, description: "Only plan, and estimate the cost" },
  },
  leadArgs: ["paths", "base", "reviewers", "prove", "fix"],
};

// Reviewers miss more in a long part, however large their context is.
const LARGEST_PART = 40000;
const LARGEST_OVERVIEW = 8000;
const BYTES_AROUND_A_PART = 800;

const roster = await subagents();
const reviewers = await chooseReviewers();
const verifier = await role(null, "verifier");
const leastRoom = Math.min(...[...reviewers.values()].map((reviewer) => reviewer.room));
const overviewRoom = args.base ? Math.min(LARGEST_OVERVIEW, Math.floor(leastRoom / 5)) : 0;
const room = Math.min(LARGEST_PART, leastRoom - overviewRoom);
const job = new Job(verifier);
const dropped = [];

async function chooseReviewers() {
  const tagged = roster.filter(({ tags }) => tags.includes("reviewer"));
  const ofFiles = tagged.filter(({ scope }) => scope === "file");
  // Without a base there is no change to see as one.
  const usual = (args.base || !ofFiles.length ? tagged : ofFiles).map(({ name }) => name);
  const names = args.reviewers.length ? args.reviewers : usual;
  if (!names.length) throw badInput('no subagent has "tags: [reviewer]"; add one, or run "deepagent init"');
  const roles = await Promise.all(names.map((name) => role(name)));
  return new Map(roles.map((reviewer) => [reviewer.name, reviewer]));
}

/** The first of these subagents that can run commands. */
function runner(...names) {
  const name = names.find((name) => roster.some((agent) => agent.name === name && agent.canExecute));
  if (name) return role(name);
  throw badInput(`this needs a subagent "${names[0]}" with the tool execute; "deepagent init" adds one`);
}

/** The tasks and bytes that one reviewer will be given. */
function workOf(subagent, files) {
  const work = { subagent, tasks: 0, bytes: 0 };
  for (const file of files.filter((file) => file.reviewers.includes(subagent))) {
    work.tasks += file.parts || 1;
    work.bytes += file.bytes + BYTES_AROUND_A_PART * (file.parts || 1);
  }
  const seenAsOne = files.filter((file) => file.changeReviewers.includes(subagent));
  if (seenAsOne.length) {
    work.bytes = seenAsOne.reduce((sum, file) => sum + file.bytes, BYTES_AROUND_A_PART);
    work.tasks = Math.ceil(work.bytes / (reviewers.get(subagent).room - overviewRoom));
  }
  return work;
}

function drop({ file, line, severity, reviewer, explanation, evidence }, reason) {
  dropped.push({ file, line, severity, reviewer, explanation, evidence, reason });
}

/** The claims whose quote is really there, at its true place, grouped with those that plainly repeat them. */
async function groupClaims(claims, read) {
  const groups = [];
  for (const claim of claims.sort(bySeverity)) {
    const placed = await place(claim, read);
    if (!placed) {
      drop({ ...claim, file: claim.file || claim.cause || claim.shown[0].file.path }, "its evidence is in no file");
      continue;
    }
    const group = groups.find(([first]) => first.file === placed.file && isSame(first, placed));
    if (group) group.push(placed);
    else groups.push([placed]);
  }
  return groups;
}

async function askVerifier(brief, finding, rows) {
  const { file, line, evidence, explanation } = finding;
  const code = quoted(evidence.slice(0, verifier.room / 6));
  const claim = paragraphs(
    `${explanation}\nIt is about this code, ${finding.is_removed ? "removed near" : "at"} line ${line}:\n${code}`,
    await brief.diffsFor(finding, Math.floor(verifier.room / 3)),
    await brief.rulesFor(file, finding.cause),
    !verifier.small &&
      `It counts as true only if it is a real fault${args.base ? ", which this change brings" : ""}. Read more if you need to.`,
  );
  const surroundings = rows
    ? around(line, rows, Math.floor(verifier.room / (args.base ? 4 : 2)))
    : "(no such file now)";
  phase("Verify");
  return verify(verifier, file, claim, surroundings, brief.shared);
}

/** The first of some duplicates that the verifier confirms, or null. One weak wording must not sink the others. */
async function confirm(brief, group, read) {
  const rows = await read(group[0].file);
  const refuted = new Set();
  for (const [index, finding] of group.entries()) {
    if (refuted.has(finding.explanation)) {
      drop(finding, "a duplicate");
      continue;
    }
    const { confirmed, reason } = args.verify ? await askVerifier(brief, finding, rows) : { confirmed: true };
    if (!confirmed) {
      refuted.add(finding.explanation);
      drop(finding, `the verifier did not confirm it: ${reason}`);
      continue;
    }
    const duplicates = group.slice(index + 1);
    for (const duplicate of duplicates) drop(duplicate, "a duplicate");
    const also_by = duplicates.map(({ reviewer }) => reviewer);
    return anchored({ ...finding, also_by }, rows ?? [], brief.files.get(finding.file)?.from);
  }
  return null;
}

async function confirmAll(brief, id, claims) {
  const texts = new Map();
  const read = (path) => texts.get(path) ?? texts.set(path, rowsOf(path)).get(path);
  const groups = (await groupClaims(claims, read)).map((group) => ({ id, group }));
  return (await job.each(groups, ({ group }) => confirm(brief, group, read))).filter(Boolean);
}

async function reviewFile(brief, file) {
  const parts = file.parts ? await brief.partsOf(file) : [""];
  const assignments = file.reviewers.flatMap((name) => parts.map((part) => ({ id: file.path, part, name })));
  const claims = await job.each(assignments, ({ part, name }) => inspectPart(brief, reviewers.get(name), file, part));
  return confirmAll(brief, file.path, claims.flat());
}

async function reviewChange(brief, reviewer, files) {
  const pieces = await job.each(files, async (file) => {
    return (file.parts ? await brief.partsOf(file) : [""]).map((part) => ({ file, part }));
  });
  const batches = batchesOf(pieces.flat(), reviewer.room - overviewRoom);
  const findings = await job.each(batches, async (shown, index) => {
    const label = batches.length > 1 ? `part ${index + 1} of ${batches.length} of the change` : "the change";
    try {
      const claims = await inspectChange(brief, reviewer, shown, label);
      return await confirmAll(brief, shown[0].file.path, claims);
    } catch (error) {
      job.missing.push(...shown.map(({ file }) => ({ id: file.path, reason: error.message })));
      return [];
    }
  });
  return findings.flat();
}

/** What the reviewers find and the verifier confirms. One fault may still be there several times. */
async function gather(brief, files) {
  const ofChange = [...reviewers.values()].map((reviewer) => {
    return reviewChange(
      brief,
      reviewer,
      files.filter((file) => file.changeReviewers.includes(reviewer.name)),
    );
  });
  const ofFiles = job.each(
    files.filter((file) => file.reviewers.length),
    (file) => reviewFile(brief, file),
  );
  return (await Promise.all([ofFiles, ...ofChange])).flat(2).sort((a, b) => bySeverity(a, b) || byPlace(a, b));
}

/** A reviewer's silence does not fix a fault: earlier findings stay while their test fails, or nothing has changed. */
async function stillThere(brief, history, prover, clusters) {
  const candidates = [];
  for await (const candidate of history.unrepeated(clusters))
    candidates.push({ id: candidate.claim.cause, ...candidate });
  const standing = await job.each(candidates, async ({ claim, proof, isUnchanged }) => {
    const rows = await rowsOf(claim.file);
    let holds = Boolean(await prover?.again(claim.id, proof));
    if (!holds && isUnchanged) holds = !args.verify || (await askVerifier(brief, claim, rows)).confirmed;
    return holds && { members: [claim], known: [claim] };
  });
  return standing.filter(Boolean);
}

async function distinctFindings(brief, history, prover, confirmed) {
  const clusters = clustersOf(confirmed, history.known);
  const faults = await job.each(clusters, (cluster) =>
    faultsOf(cluster, verifier).catch((error) => {
      job.missing.push({ id: cluster.id, reason: `its findings could not be merged: ${error.message}` });
      return faultsOf(cluster, null);
    }),
  );
  const named = history.name([...faults.flat(), ...(await stillThere(brief, history, prover, clusters))]);
  const findings = [];
  for (const { finding, duplicates } of named) {
    for (const duplicate of duplicates) drop(duplicate, `a duplicate of ${finding.id}`);
    const { unique, ...kept } = finding;
    // A review without --prove hands the last proof and fix on to the next.
    const { proof, fix } = history.earlier.get(finding.id) ?? {};
    const earlier = { ...(!args.fix && { fix }), ...(!args.fix && !args.prove && { proof }) };
    findings.push({ ...kept, basis: await history.basisOf(finding), earlier });
  }
  return findings.sort((a, b) => bySeverity(a, b) || byPlace(a, b));
}

async function proofOf(finding, history, prover) {
  const earlier = history.earlier.get(finding.id);
  const isSettled = history.memory.usesCache && earlier?.basis === finding.basis && earlier.proof?.proved === false;
  if (isSettled && !earlier.proof.isUnfinished) return earlier.proof;
  try {
    return (await prover.again(finding.id, earlier?.proof)) ?? (await prover.prove(finding));
  } catch (error) {
    if (args.needs_proofs) job.missing.push({ id: finding.file, reason: `no proof could be tried: ${error.message}` });
    return { proved: false, reason: error.message, isUnfinished: true };
  }
}

async function proverFor(brief, files) {
  const prover = await runner("prover", "editor");
  const editor = args.fix ? await runner("editor") : null;
  await needsSandbox();
  const [version] = await fingerprints({ values: [files.map((file) => file.version)] });
  return new Prover({ brief, prover, editor, verifier, version });
}

async function review() {
  const names = [...reviewers.keys()];
  const plan = await reviewFiles({ paths: args.paths, base: args.base, reviewers: names, room });
  const { skipped, unreadable } = plan;
  const files = [...plan.files, ...plan.removed].map((file) => ({ id: file.path, ...file }));
  const agents = new Set(args.verify ? [...names, verifier.name] : names);
  const cost = await estimate({ work: [...agents].map((name) => workOf(name, files)), enforce: !args.dry_run });
  if (args.dry_run) {
    const assigned = files.map((file) => [file.path, [...file.reviewers, ...file.changeReviewers]]);
    return { findings: [], skipped, not_reviewed: unreadable, plan: { files: Object.fromEntries(assigned), ...cost } };
  }

  const brief = await briefOf(plan, room, overviewRoom);
  const history = await History.of(brief, reviewers);
  const prover = args.prove || args.fix ? await proverFor(brief, files) : null;
  job.missing = unreadable.map(({ file, reason }) => ({ id: file, reason }));
  const all = await distinctFindings(brief, history, prover, await gather(brief, files));
  const findings = all.filter(({ status }) => status !== "dismissed");

  function report() {
    const gaps = new Map(job.missing.map(({ id, reason }) => [id, reason]));
    const isInScope = (path) => (brief.files.has(path) || !args.paths.length) && !gaps.has(path);
    const used = roster.filter(({ name }) => reviewers.has(name));
    return {
      findings,
      reviewed: files.filter((file) => !gaps.has(file.path)).length,
      not_reviewed: [...gaps].map(([file, reason]) => ({ file, reason })),
      skipped,
      dropped: dropped.sort(byPlace),
      dismissed: all.filter(({ status }) => status === "dismissed"),
      ...history.settle(({ cause, file }) => isInScope(cause) && !gaps.has(file)),
      follows: history.memory.last.run,
      series: history.memory.series,
      reviewers: Object.fromEntries(used.map(({ name, description }) => [name, description])),
    };
  }

  if (prover) {
    await reviewSoFar({ review: report() });
    await job.each(findings, async (finding) => {
      finding.proof = await proofOf(finding, history, prover);
    });
  }
  if (args.fix) {
    await reviewSoFar({ review: report() });
    await prover.fixAll(findings, history.earlier, job);
  }
  await job.close();
  const whySkipped = [...new Set(skipped.map(({ reason }) => reason))].join(", ");
  if (plan.mustReview && !files.length) {
    await incomplete({ reason: `no file was reviewed${whySkipped && ` (skipped: ${whySkipped})`}` });
  }
  if (plan.change && !plan.change.files.length) console.log(`nothing has changed since ${args.base}`);
  // The lead may be given only a part of the result, but the report page shows all of it.
  const whole = report();
  await reviewSoFar({ review: whole });
  return whole;
}

await review();
