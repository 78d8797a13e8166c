import { Job, badInput, itemsOf, planned, role, shape, wholeOf, workFor } from "./lib/work.js";
import { inline, list, quoted } from "./lib/text.js";

export const meta = {
  description: "Sorts items by label, then has that label's specialist act on each",
  args: {
    input: { required: true, description: "A file, folder or glob; - for standard input" },
    as: { default: "auto", description: "Items are: files, lines, csv, jsonl or json" },
    labels: { type: "array", required: true, description: "The labels, each as label or label=subagent" },
    act: { type: "boolean", default: true, description: "true to also act on each item; false to only label them" },
    action: {
      default: "Say in one or two sentences what should be done about it.",
      description: "What to do with an item",
    },
    classifier: { description: "The subagent that labels" },
    format: { default: "markdown", enum: ["markdown", "json"], description: "markdown or json" },
  },
  leadArgs: ["act", "action"],
};

const SHOWN_CHARACTERS = 120;

const entries = args.labels.flatMap((text) => String(text).split(",")).filter((entry) => entry.trim());
if (!entries.length) throw badInput("give at least one label, as in labels=bug,question");

const classifier = await role(args.classifier, "classifier", ...entries);
const specialists = new Map();
for (const entry of entries) {
  const [label, subagent] = entry.split("=").map((part) => part.trim());
  specialists.set(label, args.act ? await role(subagent, "general-purpose", args.action) : classifier);
}
const labels = [...specialists.keys()];
// A small model sorts best when the labels come last, as a list of plain words, and are called topics.
const spaced = labels.map((label) => label.replaceAll("_", " "));
const shown = classifier.small && new Set(spaced).size === labels.length ? spaced : labels;
const asking = classifier.small
  ? "What is the item about? Choose the closest of these topics:"
  : "Which of these labels fits the item best?";
const question = `${asking}\n${list(shown)}`;
const room = Math.min(classifier.room, ...[...specialists.values()].map((agent) => agent.room));
const job = new Job(classifier);

/** The start of an item, for a person. A table's row comes as JSON, and is shown as its cells. */
function preview(text) {
  try {
    const row = JSON.parse(text);
    const cells = row?.constructor === Object ? Object.values(row) : [text];
    if (cells.every((cell) => typeof cell !== "object")) return cells.join(", ").slice(0, SHOWN_CHARACTERS);
  } catch {
    // It is plain text.
  }
  return text.slice(0, SHOWN_CHARACTERS);
}

async function classifyAndAct(item) {
  const whole = await wholeOf(item, room);
  const text = quoted(whole);
  phase("Classify");
  const answer = await classifier.ask(item.id, `Item:\n${text}\n\n${question}`, shape({ label: { enum: shown } }));
  const label = labels[shown.indexOf(answer.label)];
  if (!args.act) return { id: item.id, label, start: item.text && preview(whole) };
  phase("Act");
  const result = await specialists
    .get(label)
    .answer(item.id, `${text}\n\nThis item is labelled "${label}". ${args.action}`);
  return { id: item.id, label, result };
}

const items = await itemsOf(args);
await planned(workFor(classifier, items, args.act ? 2 : 1));
const results = await job.each(items, classifyAndAct);
const sections = labels.map((label) => {
  const own = results.filter((result) => result.label === label);
  const lines = own.map(({ id, result, start }) => [id, result ?? start].filter(Boolean).map(inline).join(": "));
  return `## ${inline(label)} (${own.length})\n\n${list(lines)}`;
});
const data = results.map(({ id, label, result }) => ({ id, label, result }));
await job.result(args.format, { results: data }, sections.join("\n\n"));
