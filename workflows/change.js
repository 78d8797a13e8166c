import { canMerge, check, checks, draft, editsOf, incomplete, merge, readItems } from "deepagent";
import { Job, badInput, planned, role, shape, workFor } from "./lib/work.js";
import { inline, list, quoted } from "./lib/text.js";

export const meta = {
  description: "Makes one change across many files in parallel, and keeps it only if a check passes",
  needsChecks: true,
  args: {
    task: { required: true, description: "What to change" },
    input: { description: "The files to edit: a file, folder or glob. Default: an editor finds them" },
    pattern: { description: "Edit the files that match this regex" },
    check: { description: 'The check for the whole, or none. Default: "test", or the only one' },
    check_each: { description: "A check that each file's edit must pass alone" },
    already_failing: { type: "boolean", default: false, description: "Go on though the check fails at the start" },
    keep: { type: "boolean", default: false, description: "Keep the edits as virtual files even if it fails" },
    editor: { description: "The subagent that edits" },
    format: { default: "markdown", enum: ["markdown", "json"], description: "markdown or json" },
  },
  leadArgs: ["input", "pattern", "check", "already_failing"],
};

const SHOWN_CHARACTERS = 3000;
const [MOST_PLACES, LINES_AROUND, MOST_CHARACTERS] = [100, 3, 20_000];
const MOST_LISTED = 20;
const ADVICE = {
  124: "It ran out of time; see sandbox.seconds",
  127: "Its program was not found; see the command under checks",
};
const PLAN = shape({
  files: { type: "array", items: { type: "string" }, description: "Every file to edit, create, move or delete" },
  notes: { type: "string", description: "What all editors must do alike, such as new names and signatures" },
  pattern: { type: "string", description: "A regex that finds the lines to change, or empty if none does" },
  independent: { type: "boolean", description: "Whether the tests would pass with any one of these edits alone" },
});
const REPORT = shape({
  done: { type: "boolean", description: "True if your part is done, or needed no change; false if you could not" },
  summary: { type: "string" },
});

const commands = await checks();
const whole = chosenCheck();
const editor = await role(args.editor, "editor", args.task);
if (!(await subagents()).find((agent) => agent.name === editor.name).canWrite) {
  throw badInput(`${editor.name} cannot change files; name one that can with editor=, or run "deepagent init"`);
}
const job = new Job(editor);
const theChange = `The change:\n${quoted(args.task)}`;

function chosenCheck() {
  const names = Object.keys(commands);
  const known = names.length ? `the config has ${names.join(", ")}` : "add one, as in checks: {test: pytest -q}";
  const name = args.check ?? (names.length === 1 ? names[0] : "test");
  const isNone = name === "none" && !names.includes(name);
  if (!isNone && !names.includes(name)) throw badInput(`no check "${name}"; ${known}, or pass check=none`);
  if (args.check_each && !names.includes(args.check_each)) throw badInput(`no check "${args.check_each}"; ${known}`);
  return isNone ? null : name;
}

const endOf = (output) => output.trimEnd().slice(-SHOWN_CHARACTERS);

function ask(label, description, responseSchema, options) {
  return draft({ subagentType: editor.name, label, description, responseSchema, check: false, ...options });
}

/** What the check says of the files before any edit. A check that can never pass would waste every task. */
async function checkAtTheStart() {
  const { ok, exitCode, output } = whole ? await check(whole) : { ok: true };
  if (ok) return "";
  if (!args.already_failing) {
    const advice = ADVICE[exitCode] ?? "Fix it, or pass already_failing=true if that is the job";
    throw badInput(
      `the check "${whole}" fails before any change (exit code ${exitCode}). ${advice}:\n${endOf(output)}`,
    );
  }
  return `\n\nThe check (${commands[whole]}) fails now:\n${quoted(endOf(output))}`;
}

async function makePlan(failing) {
  if (args.pattern) {
    const matches = await tools.grep({ pattern: args.pattern, path: args.input });
    if (!matches.length) throw badInput(`no line matches the pattern ${args.pattern}`);
    return { files: matches.map((match) => match.path), pattern: args.pattern };
  }
  if (args.input) {
    const { items } = await readItems({ source: args.input, as: "files" });
    return { files: items.map((item) => item.path) };
  }
  const order =
    "Plan this change, but do not make it. Search for every file that it touches, tests and docs included. " +
    "Each file will go to an editor of its own, who sees the change, your notes and the lines that your pattern finds.";
  return (await ask("find the files", `${theChange}\n\n${order}${failing}`, PLAN)).value;
}

/** The places to change, with the lines around them. That spares most editors a reading of the whole file. */
async function placesIn(path, pattern) {
  const matches = pattern ? await tools.grep({ pattern, path }).catch(() => []) : [];
  const numbers = matches.filter((match) => match.path === path).map(({ line }) => line);
  if (!numbers.length || numbers.length > MOST_PLACES) return "";
  const lines = (await tools.readFile({ file_path: path })).split(/\r?\n/);
  const isShown = (index) => numbers.some((number) => Math.abs(index + 1 - number) <= LINES_AROUND);
  const shown = lines.flatMap((line, index) => {
    if (isShown(index)) return [`${index + 1}\t${line}`];
    return isShown(index - 1) ? ["[...]"] : [];
  });
  const text = shown.join("\n");
  const head = `These are all its lines that match ${pattern}, with their neighbours. Where they are enough, edit without reading the file:`;
  return text.length < Math.min(MOST_CHARACTERS, editor.room / 4) ? `${head}\n${quoted(text)}` : "";
}

async function editFile(path, plan, from) {
  const alone = args.check_each ?? (plan.independent && whole);
  const order = [
    theChange,
    plan.notes && `Notes for all editors:\n${quoted(plan.notes)}`,
    `Make the part of it that lies in ${path}, and change no other file. Others are editing the rest at the same time. End with submit_result.`,
    !from && (await placesIn(path, plan.pattern)),
    !alone && whole && "You do not see their edits, so tests may fail for now; they are run when all edits are in.",
  ];
  const edit = await ask(path, order.filter(Boolean).join("\n\n"), REPORT, { check: alone || false, from });
  if (!edit.value.done) throw new Error(edit.value.summary);
  return { ...edit, path };
}

/** The edits, such that they can be merged. Where editors strayed into the same lines, those edits are made in turn. */
async function withoutConflicts(edits, plan) {
  const isShared = (edit) => edits.some((other) => other !== edit && other.files.some((f) => edit.files.includes(f)));
  const strays = edits.filter((edit) => edit.files.some((path) => path !== edit.path) && isShared(edit));
  if (!strays.length || (await canMerge(edits))) return edits;
  let drafts = edits.filter((edit) => !strays.includes(edit));
  for (const { path } of strays) drafts = [await editFile(path, plan, drafts)];
  return drafts;
}

/** Their diff, or where that is too long, their changed lines or their files. Files that `failure` names come first. */
async function editsIn(drafts, failure) {
  const isNamed = ({ path }) => failure.includes(path.split("/").at(-1));
  const edits = (await editsOf(drafts)).sort((a, b) => isNamed(b) - isNamed(a));
  const changedLines = ({ patch }) => patch.replace(/^(?: |diff --git |--- ).*\n/gm, "");
  const forms = [(edit) => (isNamed(edit) ? edit.patch : changedLines(edit)), changedLines];
  const fitting = forms.map((form) => edits.map(form).join("")).find((text) => text.length < editor.room / 2);
  return quoted(fitting ?? edits.map(({ path }) => path).join("\n"));
}

/** The drafts that pass the check together, after a repair if they need one. Throws if they cannot be made to. */
async function passing(drafts, plan) {
  phase("Check");
  const { ok, output } = whole ? await check(whole, drafts) : { ok: true };
  if (ok) return { drafts };
  phase("Repair");
  const order = [
    theChange,
    plan.notes && `The editors' notes:\n${quoted(plan.notes)}`,
    `It has been made file by file, and you see the result. Now the check (${commands[whole]}) fails:`,
    quoted(output),
    `The edits:\n${await editsIn(drafts, output)}`,
    "Find the edits that are wrong or missing, and fix them so that the change stays whole and the check passes.",
  ];
  const repair = await ask("repair", order.filter(Boolean).join("\n\n"), REPORT, { from: drafts, check: whole });
  if (!repair.value.done) throw new Error(repair.value.summary);
  return { drafts: [repair], repair: repair.value.summary };
}

phase("Find");
const plan = await makePlan(await checkAtTheStart());
const paths = [...new Set(plan.files.map((path) => path.replace(/^\.?\//, "")))];
await planned(workFor(editor, [{ text: args.task }], paths.length));
phase("Edit");
const edits = await job.each(
  paths.map((id) => ({ id })),
  ({ id }) => editFile(id, plan),
);
const made = edits.filter((edit) => edit.files.length);
let outcome = null;
if (made.length && !job.missing.length) {
  [outcome] = await job.each([{ id: "the whole change" }], async () =>
    passing(await withoutConflicts(made, plan), plan),
  );
} else if (!job.missing.length) {
  await incomplete({ reason: paths.length ? "no editor changed a file" : "no file to change was found" });
}
const kept = outcome?.drafts ?? (args.keep ? made : []);
const files = kept.length ? await merge(kept) : [];

const unchanged = edits.filter((edit) => !files.includes(edit.path) && !edit.files.length);
const changed = `${files.length} ${files.length === 1 ? "file" : "files"} changed`;
let verdict = files.length
  ? `${changed}, but the change is not finished.`
  : "The change was not made; no file changed.";
if (outcome) verdict = whole ? `${changed}, and the check "${inline(whole)}" passes.` : `${changed}, with no check.`;
const sections = [
  verdict,
  files.length && list(files.slice(0, MOST_LISTED).map(inline)),
  files.length > MOST_LISTED && `And ${files.length - MOST_LISTED} more.`,
  outcome?.repair && `## Repaired\n\n${inline(outcome.repair)}`,
  unchanged.length &&
    `## Left as they were\n\n${list(unchanged.map(({ path, value }) => `${inline(path)}: ${inline(value.summary)}`))}`,
];
const data = {
  ok: Boolean(outcome),
  check: whole,
  files,
  unchanged: unchanged.map((edit) => edit.path),
  repair: outcome?.repair ?? null,
};
await job.result(args.format, data, sections.filter(Boolean).join("\n\n"));
