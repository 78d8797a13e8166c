// What came of the run: findings, files, commands, cost, the plan and the scripts.
import { block, byId, diffs, lazyDetails, link, make, money, patch, section, steps, text, view } from "./page-parts.js";

/** The turns come as HTML, in which data and diffs are still plain text. */
function dressTurns() {
  for (const pre of document.querySelectorAll(".turn pre")) {
    if (pre.matches(".data")) pre.textContent = text(JSON.parse(pre.textContent));
    if (pre.querySelector(".language-diff")) pre.replaceWith(patch(pre.textContent));
    pre.tabIndex = 0;
  }
}

function commands() {
  const tones = { passed: "done", failed: "failed" };
  const by = (agent) => (view.tasks.some(({ id }) => id === agent) ? link(agent, `#task=${agent}`) : agent);
  return view.commands.map(({ agent, title, command, verdict, output }) =>
    lazyDetails(tones[verdict] ?? "neutral", [make("span", "status", verdict), ` ${title}`], () => [
      make("p", "soft", "Called by ", by(agent)),
      command && block("Command", command),
      block("Output", output),
    ]),
  );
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
  return count && section(title, count > 50 ? lazyDetails("", `Show all ${count}`, items) : items());
}

function showOutcome() {
  const marks = { pending: "☐", in_progress: "▶", completed: "☑" };
  const todos = view.todos.map((todo) => make("li", "", `${marks[todo.status]} ${todo.content}`));
  const file = ({ path, diff, on_disk }) => {
    const title = [path, make("span", "soft", on_disk ? " · on the disk" : " · not applied")];
    return lazyDetails("", title, () => patch(diff));
  };
  const outcome = [
    listing("Changed files", diffs.length, () => diffs.map(file)),
    listing("Checks and commands", view.commands.length, commands),
  ];
  byId("outcome").append(...outcome.filter(Boolean));
  const plan = todos.length && section("Plan", make("ul", "plain", todos));
  byId("overview").append(
    ...[section("Cost by subagent", spending()), plan, section("Scripts", scripts())].filter(Boolean),
  );
}

dressTurns();
showOutcome();
