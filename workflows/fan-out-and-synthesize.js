import { Job, itemsOf, planned, role, workFor } from "./lib/work.js";
import { inline, list, quoted } from "./lib/text.js";

export const meta = {
  description: "Reviews or checks each file or item for one question, then summarizes",
  args: {
    input: { required: true, description: "A file, folder or glob; - for standard input" },
    as: { default: "auto", description: "Items are: files, lines, csv, jsonl or json" },
    question: { required: true, description: "What to look for in each item" },
    worker: { description: "The subagent that reads each item" },
    summarizer: { description: "The subagent that merges the answers" },
    format: { default: "markdown", enum: ["markdown", "json"], description: "markdown or json" },
  },
  leadArgs: ["worker"],
};

const worker = await role(args.worker, "general-purpose", args.question);
const summarizer = await role(args.summarizer, "summarizer", args.question);
const order = `Review the item above. The question, or what to look for: ${args.question}
What did you find in this item? Answer in at most three sentences.`;
const job = new Job(worker);
const items = await itemsOf(args);

await planned(workFor(worker, items));
phase("Fan out");
const answers = await job.eachPart(items, worker.room, async ({ id, text }) => ({
  id,
  answer: await worker.answer(id, `${id}:\n${quoted(text)}\n\n${order}`),
}));

const notes = answers.map(({ id, answer }) => `${id}: ${answer}`);
const summary = await job.merge(notes, summarizer, args.question);
const details = list(answers.slice(0, 20).map(({ id, answer }) => `${inline(id)}: ${inline(answer)}`));
const report = answers.length > 20 ? summary : `${summary}\n\n## By item\n\n${details}`;
await job.result(args.format, { summary, answers }, items.length ? report : "The input has no items.");
