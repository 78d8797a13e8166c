import { Job, itemsOf, role, shape, textOf } from "./lib/work.js";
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
};

const worker = await role(args.worker, "general-purpose", args.question);
const summarizer = await role(args.summarizer, "summarizer", args.question);
const job = new Job(worker);
const schema = shape({ notes: worker.text(300), relevant: { type: "boolean" } });
// Each slice comes with the end of the one before it, so a fact that lies across the cut is seen whole.
const overlap = Math.min(4000, Math.floor(worker.room / 5));
const order = "Note what this slice shows about it, even in part, with exact values. Say whether it is relevant at all.";

const read = await job.each(await itemsOf({ input: args.input, as: "files" }), async (item) => {
  const text = await textOf(item);
  const cuts = ranges(text, worker.room - overlap).map(([start, end], index) => ({ id: `${item.id}, slice ${index + 1}`, start, end }));
  return job.each(cuts, async ({ id, start, end }) => {
    const before = lastBytes(text.slice(Math.max(0, start - overlap), start), overlap);
    const note = before && `Its first ${before.split("\n").length - 1} lines repeat the slice before; do not count those again.\n`;
    phase("Read");
    return { id, ...(await worker.ask(id, `${id}:\n${quoted(before + text.slice(start, end))}\n${note}\nThe question: ${args.question}\n${order}`, schema)) };
  });
});

const notes = read.flat().filter(({ relevant }) => relevant).map(({ id, notes }) => `${id}: ${notes}`);
const answer = (await job.merge(notes, summarizer, args.question)) || "Nothing that was read bears on the question.";
await job.result(args.format, { answer, slices: read.flat().length, notes }, answer);
