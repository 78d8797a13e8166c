import { Job, badInput, itemsOf, role, shape, wholeOf } from "./lib/work.js";
import { inline, list, quoted } from "./lib/text.js";

export const meta = {
  description: "Sorts items by label, then has that label's specialist act on each",
  args: {
    input: { required: true, description: "A file, folder or glob; - for standard input" },
    as: { default: "auto", description: "Items are: files, lines, csv, jsonl or json" },
    labels: { type: "array", required: true, description: "The labels, each as label or label=subagent" },
    action: {
      default: "Say in one or two sentences what should be done about it.",
      description: "What to do with an item",
    },
    classifier: { description: "The subagent that labels" },
    format: { default: "markdown", enum: ["markdown", "json"], description: "markdown or json" },
  },
};

const entries = args.labels.flatMap((text) => String(text).split(",")).filter((entry) => entry.trim());
if (!entries.length) throw badInput("give at least one label, as in labels=bug,question");

const specialists = new Map();
for (const entry of entries) {
  const [label, subagent] = entry.split("=").map((part) => part.trim());
  specialists.set(label, await role(subagent, "general-purpose", args.action));
}
const labels = [...specialists.keys()];
const classifier = await role(args.classifier, "classifier", ...labels);
const room = Math.min(classifier.room, ...[...specialists.values()].map((agent) => agent.room));
const job = new Job(classifier);

async function classifyAndAct(item) {
  const text = quoted(await wholeOf(item, room));
  const question = `${text}\n\nWhich label fits: ${labels.join(", ")}?`;
  phase("Classify");
  const { label } = await classifier.ask(item.id, question, shape({ label: { enum: labels } }));
  phase("Act");
  const result = await specialists
    .get(label)
    .answer(item.id, `${text}\n\nThis item is labelled "${label}". ${args.action}`);
  return { id: item.id, label, result };
}

const results = await job.each(await itemsOf(args), classifyAndAct);
const sections = labels.map((label) => {
  const own = results.filter((result) => result.label === label);
  const lines = own.map(({ id, result }) => `${inline(id)}: ${inline(result)}`);
  return `## ${inline(label)} (${own.length})\n\n${list(lines)}`;
});
await job.result(args.format, { results }, sections.join("\n\n"));
