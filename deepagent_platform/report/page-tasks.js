// The phases and the tasks on one timeline. The address holds the filters and the open task.
import { block, byId, duration, lazyDetails, link, make, money, section, steps, text, view } from "./page-parts.js";

const CONTROLS = ["search", "status", "subagent", "phase", "sort"];
const PAGE = 200;

/** The time at work: without those in which the run was stopped, or waited for a prompt. */
const worked = (at) => view.pauses.reduce((left, [from, to]) => left - Math.max(0, Math.min(at, to) - from), at);
const first = worked(view.tasks[0]?.queued ?? 0);
const end = view.tasks.reduce((latest, task) => Math.max(latest, task.finished ?? task.started ?? task.queued), 0);
const total = Math.max(0.001, worked(end) - first);
const rows = view.tasks.map((task) => {
  const [queued, started, finished] = [task.queued, task.started ?? task.finished ?? end, task.finished ?? end].map(
    (at) => worked(at) - first,
  );
  return { task, queued, started, finished, time: task.finished ? finished - started : 0, cost: task.cost ?? 0 };
});
let matching = [];
let [from, to] = [0, 0];

function track({ queued, started, finished }) {
  function bar(tag, left, right) {
    const element = make(tag, "");
    element.style.left = `${(left / total) * 99}%`;
    element.style.width = `${((right - left) / total) * 99}%`;
    return element;
  }
  return make("span", "track", bar("i", queued, started), bar("b", started, finished));
}

/** It keeps the order that is chosen when it is followed. */
function phaseLink(phase) {
  const address = (sort) => `#${new URLSearchParams({ phase, ...(sort && { sort }) })}`;
  const element = link(phase, address());
  element.addEventListener("click", () => element.setAttribute("href", address(byId("sort").value)));
  return element;
}

function showPhases() {
  const lines = [...Map.groupBy(rows, ({ task }) => task.phase)].map(([name, own]) => {
    const most = (key, sign) => sign * own.reduce((best, row) => Math.max(best, sign * row[key]), -Number.MAX_VALUE);
    const span = { queued: most("queued", -1), started: most("started", -1), finished: most("finished", 1) };
    const sum = (key) => own.reduce((all, { task }) => all + (task[key] ?? 0), 0);
    const cost = own.some(({ task }) => task.cost) || !sum("unpriced_tokens") ? sum("cost") : null;
    const tally = Object.entries(view.phases[name] ?? {}).map(([status, number]) => `${number} ${status}`);
    return make(
      "div",
      `line ${view.phases[name]?.failed ? "failed" : "done"}`,
      make("span", "name", phaseLink(name), make("span", "soft", ` ${tally.join(", ")}`)),
      track(span),
      make("span", "number", duration(span.finished - span.started)),
      make("span", "number", money({ cost, unpriced_tokens: sum("unpriced_tokens") })),
    );
  });
  const ticks = [0, 0.5, 1].map((share) => make("span", "", share ? duration(total * share) : "0"));
  const axis = make("div", "line soft", make("span", "name"), make("span", "axis", ticks));
  const paused = view.pauses.reduce((sum, [start, stop]) => sum + stop - start, 0);
  const left = paused
    ? ` The ${duration(paused)} in which the run was stopped, or waited for a prompt, are left out.`
    : "";
  const legend = make("p", "soft", `A thin line is time in the queue.${left}`);
  if (lines.length) byId("phases").append(section("Phases", axis, lines, legend));
}

function ending(task) {
  if (task.error) return block(`Error: ${task.error.code}`, task.error.message, "failed");
  return task.finished && block("Result", task.result);
}

function elementOf(row) {
  const { task } = row;
  if (row.element) return row.element;
  const summary = [
    make("span", "status", task.status),
    make("span", "soft agent", task.subagent),
    make("span", /^\S+\/\S+$/.test(task.label) ? "label path" : "label", make("bdi", "", task.label)),
    track(row),
    make("span", "number", task.finished && duration(row.time)),
    make("span", "number soft", money({ cost: task.cost })),
  ];
  const facts = [task.id, task.phase, task.subagent, `${task.tokens.toLocaleString("en")} tokens`, money(task)];
  row.element = lazyDetails(`task ${task.status}`, summary, () => [
    make("h3", "", task.label),
    ending(task),
    make("p", "soft", `${facts.join(" · ")} · `, link("link to this task", `#task=${task.id}`)),
    task.files.length && block("Changed", task.files),
    block("Prompt", task.description),
    task.schema && block("Result schema", JSON.stringify(task.schema, null, 2)),
    steps(task.steps),
  ]);
  row.element.addEventListener("toggle", () => {
    if (row.element.open) keepInAddress(task.id);
    else if (new URLSearchParams(location.hash.slice(1)).get("task") === task.id) keepInAddress();
  });
  return row.element;
}

function wordsOf(row) {
  const { id, status, subagent, phase, label, description, result, error, files, steps: own } = row.task;
  const said = () => own.flatMap((step) => [step.text, step.args, step.output]);
  row.words ??= [
    id,
    status,
    subagent,
    phase,
    label,
    description,
    result,
    error?.code,
    error?.message,
    ...files,
    ...said(),
  ]
    .map((value) => (value === null || value === undefined ? "" : text(value)))
    .join("\n")
    .normalize()
    .toLowerCase();
  return row.words;
}

/** Only a part of the list is in the page at a time, which keeps it quick however many tasks there are. */
function show(start, stop) {
  const elements = (left, right) => matching.slice(left, right).map(elementOf);
  [start, stop] = [Math.max(0, start), Math.min(matching.length, stop)];
  byId("timeline").prepend(...elements(start, from));
  byId("timeline").append(...elements(to, stop));
  [from, to] = [start, stop];
  byId("earlier").hidden = from === 0;
  byId("later").hidden = to === matching.length;
}

function filter(wanted) {
  const [search, status, subagent, phase, sort] = CONTROLS.map((id) => byId(id).value);
  const words = search.trim().normalize().toLowerCase();
  const fits = (chosen, own) => !chosen || chosen === own;
  matching = rows
    .filter(({ task }) => fits(status, task.status) && fits(subagent, task.subagent) && fits(phase, task.phase))
    .filter((row) => !words || wordsOf(row).includes(words));
  if (sort) matching.sort((a, b) => b[sort] - a[sort] || b.task.tokens - a.task.tokens);
  const index = matching.findIndex(({ task }) => task.id === wanted);
  from = to = index < PAGE ? 0 : index;
  byId("timeline").replaceChildren();
  show(from, from + PAGE);
  byId("shown").value = `${matching.length} of ${rows.length} tasks, over ${duration(total)}`;
  return matching[index]?.element;
}

function keepInAddress(task) {
  const values = [...CONTROLS.map((id) => [id, byId(id).value]), ["task", task]].filter(([, value]) => value);
  history.replaceState(null, "", `#${new URLSearchParams(values)}`);
}

function followAddress() {
  const values = new URLSearchParams(location.hash.slice(1));
  for (const id of CONTROLS) {
    byId(id).value = values.get(id) ?? "";
    if (byId(id).selectedIndex === -1) byId(id).value = "";
  }
  const element = filter(values.get("task"));
  if (element) {
    element.open = true;
    element.firstChild.focus();
  }
  if (values.size) (element ?? byId("tasks-title")).scrollIntoView();
}

function move(target, step) {
  const index = matching.findIndex(({ element }) => element === target.parentElement);
  const next = index < 0 ? from : index + step;
  if (!matching[next]) return step < 0 && byId("search").focus();
  show(next < from ? from - PAGE : from, next < to ? to : to + PAGE);
  return matching[next].element.firstChild.focus();
}

for (const key of ["status", "subagent", "phase"]) {
  for (const value of new Set(view.tasks.map((task) => task[key]))) byId(key).add(new Option(value, value));
}
byId("filters").addEventListener("input", () => {
  filter();
  keepInAddress();
});
byId("filters").addEventListener("submit", (event) => event.preventDefault());
byId("earlier").addEventListener("click", () => show(from - PAGE, to));
byId("later").addEventListener("click", () => show(from, to + PAGE));
document.addEventListener("keydown", (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (event.key === "/" && event.target !== byId("search")) byId("search").focus();
  else if (step && event.target.matches("#search, .task > summary")) move(event.target, step);
  else return;
  event.preventDefault();
});
addEventListener("hashchange", followAddress);
addEventListener("pageshow", followAddress);
showPhases();
