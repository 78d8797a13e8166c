import { Job, itemsOf, planned, role, shape, textOf, workFor } from "./lib/work.js";
import { lastBytes, quoted, ranges } from "./lib/text.js";

export const meta = {
  description: "Answers a question about huge text or logs, too large for a model",
  args: {
    input: { required: true, description: "A file, folder or glob; - for standard input" },
    question: { required: true, description: "What to find out" },
    worker: { description: "The subagent that reads each slice" },
    summarizer: { description: "The subagent that merges the notes" },
    format: { default: "markdown", enum: ["markdown", "json"], description: "markdown or json" },
  },
  leadArgs: [],
};

const worker = await role(args.worker, "general-purpose", args.question);
const summarizer = await role(args.summarizer, "summarizer", args.question);
const job = new Job(worker);
const schema = shape({ notes: worker.text(300), relevant: { type: "boolean" } });
// Each slice comes with the end of the one before it, so a fact that lies across the cut is seen whole.
const overlap = Math.min(4000, Math.floor(worker.room / 5));
const order =
  "Note what this slice shows about it, even in part, with exact values. Say whether it is relevant at all.";

async function readSlice(text, { id, start, end }) {
  const before = lastBytes(text.slice(Math.max(0, start - overlap), start), overlap);
  const repeated = before.split("\n").length - 1;
  const warning = before ? `Its first ${repeated} lines repeat the slice before; do not count those again.\n` : "";
  const slice = quoted(before + text.slice(start, end));
  phase("Read");
  const result = await worker.ask(id, `${id}:\n${slice}\n${warning}\nThe question: ${args.question}\n${order}`, schema);
  return { id, ...result };
}

async function readItem(item) {
  const text = await textOf(item);
  const cuts = ranges(text, worker.room - overlap).map(([start, end], index) => {
    return { id: `${item.id}, slice ${index + 1}`, start, end };
  });
  return job.each(cuts, (cut) => readSlice(text, cut));
}

const items = await itemsOf({ input: args.input, as: "files" });
await planned(workFor(worker, items));
const read = (await job.each(items, readItem)).flat();
const notes = read.filter(({ relevant }) => relevant).map(({ id, notes }) => `${id}: ${notes}`);
const answer = (await job.merge(notes, summarizer, args.question)) || "Nothing that was read bears on the question.";
await job.result(args.format, { answer, slices: read.length, notes }, answer);
