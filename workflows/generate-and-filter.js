import { Job, itemsOf, planned, role, score, wholeOf, workFor } from "./lib/work.js";
import { inline, quoted, squeezed } from "./lib/text.js";

export const meta = {
  description: "Writes several solutions to a task, scores them and keeps the best",
  args: {
    task: { required: true, description: "What to write" },
    input: { description: "A file, folder or glob that the writers should see; - for standard input" },
    criteria: { default: "correct, complete and clear", description: "What makes a solution good" },
    count: { type: "integer", default: 5, minimum: 0, description: "Solutions to write" },
    keep: { type: "integer", default: 1, minimum: 1, description: "Solutions to keep, at most" },
    min_score: { type: "integer", default: 5, description: "The lowest score to keep, of 10" },
    generator: { description: "The subagent that writes" },
    judge: { description: "The subagent that scores" },
    format: { default: "markdown", enum: ["markdown", "json"], description: "markdown or json" },
  },
  leadArgs: ["input", "criteria", "count", "keep"],
};

const generator = await role(args.generator, "general-purpose", args.task);
const judge = await role(args.judge, "judge", args.task, args.criteria);
const job = new Job(generator);

let brief = args.task;
const inputs = args.input ? await itemsOf({ input: args.input, as: "files" }) : [];
for (const item of inputs) {
  const text = await wholeOf(item, Math.min(generator.room, judge.room) - brief.length);
  brief = `${item.id}:\n${quoted(text)}\n\n${brief}`;
}

await planned(workFor(generator, [{ text: brief }], args.count));
phase("Generate");
const attempts = Array.from({ length: args.count }, (_, index) => ({ id: `solution ${index + 1}` }));
const written = await job.each(attempts, async ({ id }) => ({ id, text: await generator.ask(id, brief) }));
const distinct = [...new Map(written.map((solution) => [squeezed(solution.text), solution])).values()];

phase("Score");
const criteria = `${args.criteria}\n\nThe task was:\n${brief}`;
const scored = await job.each(distinct, async ({ id, text }) => ({
  id,
  text,
  ...(await score(judge, id, text, criteria)),
}));
scored.sort((a, b) => b.score - a.score);
const kept = scored.filter((solution) => solution.score >= args.min_score).slice(0, args.keep);

const sections = kept.map(
  ({ id, text, score, reason }) => `## ${id}: ${score} of 10\n\n${text}\n\nThe judge: ${inline(reason)}`,
);
const tally = `Kept ${kept.length} of ${distinct.length} different solutions.`;
await job.result(args.format, { kept, rejected: scored.slice(kept.length) }, [...sections, tally].join("\n\n"));
