import { Job, itemsOf, planned, role, workFor } from "./lib/work.js";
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
  leadArgs: ["max_rounds", "finder"],
};

const finder = await role(args.finder, "general-purpose", args.question);
const job = new Job(finder);
// Half of the room is for the input, and half for what is already known about it.
const half = Math.floor(finder.room / 2);

/** The findings of one round. One that fails finds nothing, and is noted as missing. */
async function searchOnce({ id, text }, round, known) {
  const description = [
    `${id}:\n${quoted(text)}`,
    args.question,
    `Already known:\n${list(known, "nothing")}`,
    "Give only what is new, or nothing.",
  ].join("\n\n");
  phase(`Round ${round}`);
  const ask = () => finder.ask(id, description, finder.findingsAs("findings"));
  const [answer] = await job.each([{ id: `${id}, round ${round}` }], ask);
  return answer?.findings ?? [];
}

async function search(part) {
  const seen = new Set();
  const findings = [];
  let rounds = 0;
  let foundMore = true;
  while (foundMore && rounds < args.max_rounds && bytes(list(findings)) < half) {
    rounds++;
    foundMore = false;
    for (const finding of await searchOnce(part, rounds, findings)) {
      const key = squeezed(finding).toLowerCase().replace(/[.!]$/, "");
      if (!key || seen.has(key)) continue;
      seen.add(key);
      findings.push(finding);
      foundMore = true;
    }
  }
  return { id: part.id, findings, rounds, foundMore };
}

const items = await itemsOf(args);
await planned(workFor(finder, items));
const searches = await job.eachPart(items, half, search);
const findings = searches.flatMap(({ id, findings }) => findings.map((finding) => ({ id, finding })));
const capped = searches.filter(({ foundMore }) => foundMore).map(({ id }) => id);
const rounds = searches.reduce((most, { rounds }) => Math.max(most, rounds), 0);

function ending() {
  if (!searches.length) return "The input has no items.";
  if (!capped.length) return `Round ${rounds} found nothing new.`;
  return `Stopped at the cap in round ${rounds}, while still finding more in: ${capped.map(inline).join(", ")}.`;
}

const lines = findings.map(({ id, finding }) => `${inline(id)}: ${inline(finding)}`);
await job.result(args.format, { findings, rounds, capped }, `${list(lines)}\n\n${ending()}`);
