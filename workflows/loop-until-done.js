import { Job, itemsOf, role } from "./lib/work.js";
import { bytes, inline, list, quoted, squeezed } from "./lib/text.js";

export const meta = {
  description: "Searches again and again, until a round finds nothing new",
  args: {
    input: { required: true, description: "A file, folder or glob; - for standard input" },
    as: { default: "auto", description: "Items are: files, lines, csv, jsonl or json" },
    question: { required: true, description: "What to find all of" },
    max_rounds: { type: "integer", default: 5, minimum: 1, description: "The cap on rounds" },
    finder: { description: "The subagent that searches" },
    format: { default: "markdown", enum: ["markdown", "json"], description: "markdown or json" },
  },
};

const finder = await role(args.finder, "general-purpose", args.question);
const job = new Job(finder);
const schema = finder.findingsAs("findings");
const key = (finding) => squeezed(finding).toLowerCase().replace(/[.!]$/, "");

// Half of the room is for the input, and half for what is already known about it.
const searches = await job.eachPart(await itemsOf(args), Math.floor(finder.room / 2), async ({ id, text }) => {
  const known = new Map();
  const search = { id, findings: [], rounds: 0, capped: true };
  while (search.capped && search.rounds < args.max_rounds && bytes(list(search.findings)) < finder.room / 2) {
    phase(`Round ${++search.rounds}`);
    const description = `${id}:\n${quoted(text)}\n\n${args.question}\n\nAlready known:\n${list(search.findings, "nothing")}\n\nGive only what is new, or nothing.`;
    const [answer] = await job.each([{ id: `${id}, round ${search.rounds}` }], () => finder.ask(id, description, schema));
    for (const finding of answer?.findings ?? []) if (key(finding) && !known.has(key(finding))) known.set(key(finding), finding);
    search.capped = known.size > search.findings.length;
    search.findings = [...known.values()];
  }
  return search;
});

const findings = searches.flatMap(({ id, findings }) => findings.map((finding) => ({ id, finding })));
const capped = searches.filter((search) => search.capped).map(({ id }) => id);
const rounds = searches.reduce((most, search) => Math.max(most, search.rounds), 0);
const ending = capped.length
  ? `Stopped at the cap in round ${rounds}, while still finding more in: ${capped.map(inline).join(", ")}.`
  : searches.length ? `Round ${rounds} found nothing new.` : "The input has no items.";
await job.result(args.format, { findings, rounds, capped }, `${list(findings.map(({ id, finding }) => `${inline(id)}: ${inline(finding)}`))}\n\n${ending}`);
