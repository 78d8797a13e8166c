// Everything from the run enters the page as text nodes, never as markup.
const view = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const text = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));
const money = (cost) => (cost === null ? "unpriced" : `$${cost.toFixed(cost > 0 && cost < 0.1 ? 4 : 2)}`);

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

const block = (title, value, className) => [make("h4", "", title), make("pre", className, text(value))];
const section = (title, ...children) => make("section", "", make("h2", "", title), ...children);

function lazyDetails(className, summary, fill) {
  const details = make("details", className, make("summary", "", ...summary));
  details.addEventListener("toggle", () => details.append(make("div", "", ...fill())), { once: true });
  return details;
}

const steps = (list) =>
  list.flatMap((step) =>
    step.kind === "tool"
      ? [
          ...block(`Calls ${step.text}`, step.args),
          ...(step.output === null ? [] : block("It returns", step.output, step.ok ? "" : "failed")),
        ]
      : block(step.kind === "reply" ? "Says" : `Is told (${step.kind})`, step.text),
  );

function overview() {
  const row = (tag, ...cells) => make("tr", "", ...cells.map((cell) => make(tag, "", cell.toLocaleString("en"))));
  const spending = Object.entries(view.by_subagent).map(([name, spent]) =>
    row("td", name, spent.tasks, spent.tokens, money(spent.cost)),
  );
  const marks = { pending: "☐", in_progress: "▶", completed: "☑" };
  const scripts = view.scripts.map(({ id, workflow, code, result }) =>
    lazyDetails("", [workflow ? `${id}: workflow ${workflow}` : `${id}: eval`], () => [
      ...block("Code", code),
      ...(result ? block("Result", result.error?.message ?? result.output, result.error ? "failed" : "") : []),
    ]),
  );
  const conversation = view.lead.length ? [lazyDetails("", ["The lead's conversation"], () => steps(view.lead))] : [];
  return [
    view.reason && section("Not finished", make("pre", "failed", view.reason)),
    view.answer !== null && section("Answer", make("pre", "", text(view.answer))),
    section("Cost by subagent", make("table", "", row("th", "Agent", "Tasks", "Tokens", "Cost"), ...spending)),
    view.todos.length &&
      section(
        "Plan",
        make("ul", "", ...view.todos.map((todo) => make("li", "", `${marks[todo.status]} ${todo.content}`))),
      ),
    section("Scripts", ...scripts, ...conversation),
    view.files.length && section("Virtual files", make("pre", "", view.files.join("\n"))),
  ].filter(Boolean);
}

const first = view.tasks[0]?.queued ?? 0;
const last = view.tasks.reduce(
  (latest, task) => Math.max(latest, task.finished ?? task.started ?? task.queued),
  first + 0.001,
);

function bar(tag, from, to) {
  const element = make(tag, "");
  element.style.left = `${((from - first) / (last - first)) * 99}%`;
  element.style.width = `${((to - from) / (last - first)) * 99}%`;
  return element;
}

function taskRow(task) {
  const finished = task.finished ?? last;
  const started = task.started ?? finished;
  const summary = [
    make("span", "status", task.status),
    make("span", "soft", task.subagent),
    make("span", "", task.label),
    make("span", "track", bar("i", task.queued, started), bar("b", started, finished)),
    make("span", "soft", task.finished ? `${(finished - started).toFixed(1)} s` : ""),
  ];
  return lazyDetails(`task ${task.status}`, summary, () => [
    make("p", "soft", `${task.id} · ${task.tokens.toLocaleString("en")} tokens · ${money(task.cost)}`),
    ...block("Prompt", task.description),
    ...(task.schema ? block("Result schema", task.schema) : []),
    ...steps(task.steps),
    ...ending(task),
  ]);
}

function ending(task) {
  if (task.error) return block(`Error: ${task.error.code}`, task.error.message, "failed");
  return task.finished ? block("Result", task.result) : [];
}

const groups = new Map(
  Object.entries(view.phases).map(([name, counts]) => {
    const tally = Object.entries(counts)
      .map(([status, number]) => `${number} ${status}`)
      .join(", ");
    return [name, make("section", "", make("h3", "", name, make("span", "soft", ` · ${tally}`)))];
  }),
);
const rows = view.tasks.map((task) => ({ task, element: groups.get(task.phase).appendChild(taskRow(task)) }));

function filter() {
  const [words, status, subagent] = [byId("search").value.toLowerCase(), byId("status").value, byId("subagent").value];
  const phases = new Set();
  let shown = 0;
  for (const row of rows) {
    const { task } = row;
    if (words)
      row.words ??= [task.id, task.label, task.description, text(task.result), task.error?.message, text(task.steps)]
        .join(" ")
        .toLowerCase();
    const fits =
      (!status || task.status === status) &&
      (!subagent || task.subagent === subagent) &&
      (!words || row.words.includes(words));
    row.element.hidden = !fits;
    if (!fits) continue;
    phases.add(task.phase);
    shown++;
  }
  for (const [name, group] of groups) group.hidden = !phases.has(name);
  byId("shown").value = `${shown} of ${rows.length} tasks, over ${(last - first).toFixed(1)} s`;
}

for (const key of ["status", "subagent"]) {
  for (const value of new Set(view.tasks.map((task) => task[key]))) byId(key).add(new Option(value, value));
}
byId("overview").append(...overview());
for (const name of new Set(view.tasks.map((task) => task.phase))) byId("timeline").append(groups.get(name));
byId("filters").addEventListener("input", filter);
byId("filters").addEventListener("submit", (event) => event.preventDefault());
document.addEventListener("keydown", (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (event.key === "/" && event.target !== byId("search")) {
    byId("search").focus();
  } else if (step && (event.target === byId("search") || event.target.matches(".task > summary"))) {
    const visible = [...document.querySelectorAll(".task:not([hidden]) > summary")];
    visible[visible.indexOf(event.target) + step]?.focus();
  } else {
    return;
  }
  event.preventDefault();
});
filter();
