// Proves findings with tests, and drafts fixes. Agents write them; whether they hold is decided by running them here.
import { canMerge, check, checks, draft, draftOf, editsOf, hold, runOn } from "deepagent";
import { paragraphs, quoted, squeezed } from "../text.js";
import { shape } from "../work.js";

const KEPT_CHARACTERS = 4000;
const SHORTEST_EXPECTATION = 5;
const COULD_NOT_RUN = { 124: "ran out of time", 126: "could not be started", 127: "could not be started" };
const COVERED = "the fix of another finding makes its test pass too";
const TEST = shape({
  reproduced: { type: "boolean", description: "True if you ran your test and it fails because of this fault" },
  command: {
    type: "string",
    description: "A shell command that runs only your test, from the project's root; empty if there is none",
  },
  expect: { type: "string", description: "A few words of its output that only this fault causes, copied exactly" },
  summary: { type: "string", description: "What the test shows, or why there is none" },
});
const REPORT = shape({ done: { type: "boolean" }, summary: { type: "string", description: "One sentence" } });
const JUDGEMENT = shape({ reason: { type: "string" }, confirmed: { type: "boolean" } });

const claimOf = ({ file, line, explanation, evidence }) => `${file}:${line}: ${explanation}\n${quoted(evidence)}`;
const shows = (run, expect) => !run.ok && squeezed(run.output).includes(squeezed(expect));

/** The end of an output, and the line that holds `expect` if that comes earlier. */
function endOf(output, expect = "") {
  const end = output.trimEnd().slice(-KEPT_CHARACTERS);
  const line = end.includes(expect) ? null : output.split("\n").find((text) => text.includes(expect));
  return line ? `${line.slice(0, 500)}\n[...]\n${end}` : end;
}

export class Prover {
  /** The draft of each proved finding's test, by its id. */
  tests = new Map();

  /** `version` stands for the reviewed files, so that a resume runs the tests again if those have changed. */
  constructor({ brief, prover, editor, verifier, version }) {
    Object.assign(this, { brief, prover, editor, verifier, version });
  }

  ask(agent, label, description, responseSchema, from) {
    const options = { ...this.brief.shared, check: false, optional: true, from };
    return draft({ subagentType: agent.name, label, description, responseSchema, ...options });
  }

  /** Runs a test on the change and on the base. `reason` says what keeps it from being a proof. */
  async trial(id, test, { command, expect }) {
    const edits = await editsOf(test);
    const proof = { proved: false, command, expect, edits };
    const touched = edits.filter(({ kind }) => kind !== "added").map(({ path }) => path);
    if (touched.length) return { ...proof, reason: `the test changes existing files: ${touched.join(", ")}` };
    if (squeezed(expect).length < SHORTEST_EXPECTATION) return { ...proof, reason: "it names no output to expect" };

    const run = await runOn(test, { command, name: `the test of ${id}, on the change`, version: this.version });
    Object.assign(proof, { exit_code: run.exitCode, output: endOf(run.output, expect) });
    if (run.ok) return { ...proof, reason: "the test passes" };
    if (COULD_NOT_RUN[run.exitCode]) return { ...proof, reason: `the test ${COULD_NOT_RUN[run.exitCode]}` };
    if (!shows(run, expect)) return { ...proof, reason: `the test fails, but does not print "${expect}"` };
    if (!this.brief.change) return { ...proof, proved: true };

    const before = await runOn(test, {
      command,
      name: `the test of ${id}, on the base`,
      commit: this.brief.change.fork,
    });
    Object.assign(proof, { base_exit_code: before.exitCode, base_output: endOf(before.output, expect) });
    if (shows(before, expect)) return { ...proof, reason: "the test fails in the same way on the base" };
    return { ...proof, proved: true };
  }

  /** The proof from an earlier review, if its test still fails as it did. That costs no model call. */
  async again(id, earlier) {
    const test = earlier?.proved && (await draftOf({ edits: earlier.edits }).catch(() => null));
    const proof = test && (await this.trial(id, test, earlier));
    if (!proof?.proved) return null;
    this.tests.set(id, test);
    return proof;
  }

  async orderFor(finding) {
    const commands = Object.values(await checks());
    return paragraphs(
      `Write a test that fails because of this claimed fault, and would pass once it is fixed:\n${claimOf(finding)}`,
      await this.brief.diffsFor(finding, Math.floor(this.prover.room / 2)),
      await this.brief.rulesFor(finding.file),
      commands.length && `The project checks itself with: ${commands.join("; ")}`,
      `Add new files only, with ${finding.id.replace("-", "_")} in their names, and run the test. We will run your command too.` +
        (this.brief.change
          ? " On the code from before the change, it must not fail with the output that you expect."
          : "") +
        " Take that output from the error itself, not from your test's name or source, which a traceback also prints.",
    );
  }

  /** A test can fail and print the right words without showing anything. */
  judge(finding, proof) {
    const tests = proof.edits.map(({ patch }) => patch).join("");
    const description = paragraphs(
      `A claimed fault:\n${claimOf(finding)}`,
      tests && `A test of it:\n${quoted(tests.slice(0, this.verifier.room / 2))}`,
      `We ran this:\n${quoted(`$ ${proof.command}\n${proof.output}`)}`,
      "Does it use the project's real code, ask for behaviour that is right, and fail because of the claimed fault? " +
        "Explain in one sentence.",
    );
    return this.verifier.ask(`judge the proof of ${finding.id}`, description, JUDGEMENT, this.brief.shared);
  }

  async prove(finding) {
    const order = await this.orderFor(finding);
    const write = (objection) => {
      phase("Prove");
      return this.ask(this.prover, `prove ${finding.id}`, paragraphs(order, objection), TEST);
    };
    let test = await write();
    let proof = test.value.reproduced && (await this.trial(finding.id, test, test.value));
    if (proof && !proof.proved) {
      const tried = [
        proof.edits.map(({ patch }) => patch).join(""),
        `$ ${proof.command}`,
        proof.base_output || proof.output,
      ];
      const shown = quoted(paragraphs(...tried).slice(-this.prover.room / 4));
      test = await write(`An earlier try was thrown away, because ${proof.reason}:\n${shown}`);
      proof = test.value.reproduced && (await this.trial(finding.id, test, test.value));
    }
    if (!proof) return { proved: false, reason: test.value.summary };
    if (!proof.proved) return proof;
    phase("Prove");
    const { confirmed, reason } = await this.judge(finding, proof);
    if (!confirmed) return { ...proof, proved: false, reason: `the test does not show this fault: ${reason}` };
    this.tests.set(finding.id, test);
    return proof;
  }

  /** Why some drafts do not fix these findings, or null if they do. */
  async failureOf(drafts, findings, names = []) {
    const patches = new Map((await editsOf(drafts)).map(({ path, patch }) => [path, patch]));
    for (const { id, proof } of findings) {
      const altered = proof.edits.find(({ path, patch }) => patches.get(path) !== patch);
      if (altered) return { reason: `it changes the test ${altered.path}`, output: "" };
      const name = `the test of ${id}, with a fix`;
      const { ok, output } = await runOn(drafts, { command: proof.command, name, version: this.version });
      if (!ok) return { reason: `the test of ${id} (${proof.command}) still fails`, output };
    }
    for (const name of names) {
      const { ok, output } = await check(name, drafts);
      if (!ok) return { reason: `the check "${name}" fails with it`, output };
    }
    return null;
  }

  /** A draft that holds a finding's test and makes it pass: an earlier review's if that still does, else a new one. */
  async draftFix(finding, earlier) {
    const { proof } = finding;
    if (earlier?.is_covered) return { finding, fix: this.tests.get(finding.id), summary: COVERED };
    const kept =
      earlier?.kept &&
      earlier.edits.length > 0 &&
      (await draftOf({ edits: [...proof.edits, ...earlier.edits] }).catch(() => null));
    if (kept && !(await this.failureOf([kept], [finding]))) return { finding, fix: kept, summary: earlier.summary };
    const description = paragraphs(
      `Fix this fault, and nothing else:\n${claimOf(finding)}`,
      await this.brief.diffsFor(finding, Math.floor(this.editor.room / 2)),
      await this.brief.rulesFor(finding.file),
      `This shows it, and must pass afterwards:\n${quoted(`$ ${proof.command}\n${proof.output}`)}`,
      "Leave that test as it is, and keep what the change under review is meant to do. Others fix other faults meanwhile.",
    );
    phase("Fix");
    const fix = await this.ask(this.editor, `fix ${finding.id}`, description, REPORT, this.tests.get(finding.id));
    const failure = fix.value.done ? await this.failureOf([fix], [finding]) : { reason: fix.value.summary };
    if (failure) throw new Error(failure.reason);
    return { finding, fix, summary: fix.value.summary };
  }

  /** Makes the fixes the run's virtual files, if together they pass their tests and every check. Throws if not. */
  async keep(fixes) {
    const drafts = [];
    const findings = [];
    for (const { finding, fix } of fixes) {
      // A fix that conflicts with another brings only its test, and is made again in the repair.
      const candidate = (await canMerge([...drafts, fix])) ? fix : this.tests.get(finding.id);
      if (!(await canMerge([...drafts, candidate]))) continue;
      drafts.push(candidate);
      findings.push(finding);
    }
    const commands = await checks();
    let failure = await this.failureOf(drafts, findings, Object.keys(commands));
    if (!failure) {
      await hold(drafts);
      return { findings, drafts };
    }
    const description = paragraphs(
      `You see the project with tests and fixes for these faults:\n${findings.map(claimOf).join("\n")}`,
      `But ${failure.reason}:\n${quoted(endOf(failure.output))}`,
      "Change the code, and none of those tests, so that all of these pass:",
      quoted([...findings.map(({ proof }) => proof.command), ...Object.values(commands)].join("\n")),
    );
    phase("Fix");
    const repair = await this.ask(this.editor, "repair the fixes", description, REPORT, drafts);
    if (!repair.value.done) throw new Error(`${failure.reason}: ${repair.value.summary}`);
    failure = await this.failureOf([repair], findings, Object.keys(commands));
    if (failure) throw new Error(failure.reason);
    await hold(repair);
    return { findings, drafts: [], repair: repair.value.summary };
  }

  /** Gives each proved finding its `fix`. `earlier` has those of the last review, by id. */
  async fixAll(findings, earlier, job) {
    const proved = findings.filter(({ proof }) => proof?.proved);
    const drafted = await job.each(proved, (finding) =>
      this.draftFix(finding, earlier.get(finding.id)?.fix).catch((error) => {
        finding.fix = { kept: false, summary: error.message };
      }),
    );
    const fixes = drafted.filter(Boolean);
    if (!fixes.length) return;
    for (const each of fixes) each.edits = await editsOf(each.fix);
    const kept = await this.keep(fixes).catch((error) => ({ findings: [], reason: error.message }));
    for (const { finding, fix, summary, edits: all } of fixes) {
      if (!kept.findings.includes(finding)) {
        finding.fix = { kept: false, summary: kept.reason ?? "its test conflicts with that of another finding" };
        continue;
      }
      const tests = finding.proof.edits.map(({ path }) => path);
      const edits = kept.drafts.includes(fix) ? all.filter(({ path }) => !tests.includes(path)) : [];
      const is_covered = !(edits.length || kept.repair);
      const reworked = kept.repair && `made together with the other fixes. ${kept.repair}`;
      finding.fix = { kept: true, summary: reworked ?? (is_covered ? COVERED : summary), edits, is_covered };
    }
  }
}
