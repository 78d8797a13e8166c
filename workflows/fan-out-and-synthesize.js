import { Job, itemsOf, role } from "./lib/work.js";
import { quoted } from "./lib/text.js";

export const meta = {
  description: "Asks one question of every file or item, then summarizes",
  args: {
    input: { required: true, description: "A file, folder or glob; - for standard input" },
    as: { default: "auto", description: "Items are: files, lines, csv, jsonl or json" },
    question: { required: true, description: "What to find out about each item" },
    worker: { description: "The subagent that reads each item" },
    summarizer: { description: "The subagent that merges the answers" },
    format: { default: "markdown", enum: ["markdown", "json"], description: "markdown or json" },
  },
};

const worker = await role(args.worker, "general-purpose", args.question);
const summarizer = await role(args.summarizer, "summarizer", args.question);
const job = new Job(worker);
const items = await itemsOf(args);

phase("Fan out");
const answers = await job.eachPart(items, worker.room, async ({ id, text }) => ({
  id,
  answer: await worker.ask(id, `${id}:\n${quoted(text)}\n\nAnswer for this one item, in at most three sentences: ${args.question}`),
}));

const summary = await job.merge(answers.map(({ id, answer }) => `${id}: ${answer}`), summarizer, args.question);
await job.result(args.format, { summary, answers }, items.length ? summary : "The input has no items.");
