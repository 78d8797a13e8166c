import { Job, itemsOf, planned, role, verify, workFor } from "./lib/work.js";
import { inline, list, quoted } from "./lib/text.js";

export const meta = {
  description: "Collects claims, and keeps those that independent verifiers confirm",
  args: {
    input: { required: true, description: "A file, folder or glob; - for standard input" },
    as: { default: "auto", description: "Items are: files, lines, csv, jsonl or json" },
    question: { required: true, description: "What to look for" },
    votes: {
      type: "integer",
      default: 3,
      minimum: 1,
      description: "Verifiers for each claim; a majority must confirm it",
    },
    finder: { description: "The subagent that makes claims" },
    verifier: { description: "The subagent that checks them" },
    format: { default: "markdown", enum: ["markdown", "json"], description: "markdown or json" },
  },
  leadArgs: ["votes", "finder"],
};

const finder = await role(args.finder, "general-purpose", args.question);
const verifier = await role(args.verifier, "verifier");
const job = new Job(finder);
const order = `${args.question}\nGive each finding as one claim that can be checked, without your reasoning.`;

async function countVotes(id, claim, text) {
  phase("Verify");
  const verdicts = await Promise.all(Array.from({ length: args.votes }, () => verify(verifier, id, claim, text)));
  return verdicts.filter((verdict) => verdict.confirmed).length;
}

async function findAndVerify({ id, text }) {
  phase("Find");
  const { claims } = await finder.ask(id, `${id}:\n${quoted(text)}\n\n${order}`, finder.findingsAs("claims"));
  const distinct = [...new Set(claims)].map((claim) => ({ id: `${id}: ${claim}`, claim }));
  return job.each(distinct, async ({ claim }) => ({ id, claim, votes: await countVotes(id, claim, text) }));
}

function section(title, claims) {
  const lines = claims.map(({ id, claim, votes }) => `${inline(id)}: ${inline(claim)} (${votes} of ${args.votes})`);
  return `## ${title}\n\n${list(lines)}`;
}

const room = Math.min(finder.room, verifier.room);
const items = await itemsOf(args);
await planned(workFor(finder, items));
const checked = (await job.eachPart(items, room, findAndVerify)).flat();
const confirmed = checked.filter(({ votes }) => votes > args.votes / 2);
const refuted = checked.filter(({ votes }) => votes <= args.votes / 2);
const report = `${section("Confirmed", confirmed)}\n\n${section("Not confirmed", refuted)}`;
await job.result(args.format, { confirmed, refuted }, report);
