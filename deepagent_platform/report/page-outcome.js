// What came of the run: findings, files, commands, cost, the plan and the scripts.
import {
  block,
  byId,
  diffs,
  duration,
  lazyDetails,
  link,
  make,
  money,
  patch,
  section,
  steps,
  view,
} from "./page-parts.js";

function finding({ file, line, severity, reviewer, explanation, evidence, proof, fix }) {
  const title = [make("span", "status", severity), ` ${file}:${line} · ${reviewer}`, proof?.proved && " · proved"];
  const patches = (heading, edits) =>
    edits?.length && [make("h4", "", heading), edits.map((edit) => patch(edit.patch))];
  const details = () => [
    block("Evidence", evidence),
    proof && !proof.proved && block("Not proved", proof.reason),
    proof?.command && block(`Proof: ${proof.command} (exit code ${proof.exit_code})`, proof.output ?? ""),
    patches("The test", proof?.edits),
    patches(`${fix?.kept ? "Fix" : "A fix that was not kept"}: ${fix?.summary}`, fix?.edits),
  ];
  return make("div", "finding", lazyDetails("", title, details), make("p", "", explanation));
}

function answerAsData() {
  const { answer } = view;
  if (answer === null || typeof answer === "string") return null;
  if (view.scripts.at(-1)?.workflow !== "review" || !Array.isArray(answer.findings) || answer.plan) {
    return section("Answer", block("", answer)[1]);
  }
  const gaps = answer.not_reviewed?.length && block("Not reviewed", answer.not_reviewed, "failed");
  return section(`Findings: ${answer.findings.length}`, answer.findings.map(finding), gaps);
}

function commands() {
  const tones = { true: "done", false: "failed" };
  const verdicts = { true: "passed", false: "failed", null: "not run" };
  const by = (agent) => (view.tasks.some(({ id }) => id === agent) ? link(agent, `#task=${agent}`) : agent);
  const entry = ({ agent, command, ok, output }, title) =>
    lazyDetails(tones[ok], [make("span", "status", verdicts[ok]), ` ${title}`], () => [
      make("p", "soft", "Called by ", by(agent)),
      command && block("Command", command),
      block("Output", output),
    ]);
  const checks = view.checks.map((check) => {
    return entry({ ...check, ok: check.exit_code === 0 }, `check ${check.name}, in ${duration(check.seconds)}`);
  });
  return [...checks, ...view.commands.map((run) => entry(run, run.command.split("\n")[0] || "a script's command"))];
}

function spending() {
  const row = (tag, ...cells) =>
    make(
      "tr",
      "",
      cells.map((cell) => make(tag, "", cell.toLocaleString("en"))),
    );
  const rows = Object.entries(view.by_subagent).map(([name, spent]) => {
    return row("td", name, spent.tasks, spent.tokens, money(spent));
  });
  return make("table", "", row("th", "Agent", "Tasks", "Tokens", "Cost"), rows);
}

function scripts() {
  const own = view.scripts.map(({ id, workflow, code, result }) =>
    lazyDetails("", workflow ? `${id}: workflow ${workflow}` : `${id}: eval`, () => [
      block("Code", code),
      result && block("Result", result.error?.message ?? result.output, result.error ? "failed" : ""),
    ]),
  );
  return [...own, view.lead.length && lazyDetails("", "The lead's conversation", () => steps(view.lead))];
}

/** A long list starts closed, so that the tasks stay within reach. */
function listing(title, count, items) {
  return count && section(title, count > 12 ? lazyDetails("", `Show all ${count}`, items) : items());
}

function showOutcome() {
  const marks = { pending: "☐", in_progress: "▶", completed: "☑" };
  const todos = view.todos.map((todo) => make("li", "", `${marks[todo.status]} ${todo.content}`));
  const file = ({ path, diff, on_disk }) => {
    const title = [path, make("span", "soft", on_disk ? " · on the disk" : " · not applied")];
    return lazyDetails("", title, () => patch(diff));
  };
  const outcome = [
    answerAsData(),
    listing("Changed files", diffs.length, () => diffs.map(file)),
    listing("Checks and commands", view.checks.length + view.commands.length, commands),
  ];
  byId("outcome").append(...outcome.filter(Boolean));
  const plan = todos.length && section("Plan", make("ul", "plain", todos));
  byId("overview").append(
    ...[section("Cost by subagent", spending()), plan, section("Scripts", scripts())].filter(Boolean),
  );
}

showOutcome();
