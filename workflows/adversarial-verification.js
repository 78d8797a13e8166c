import { Job, itemsOf, role, verify } from "./lib/work.js";
import { inline, list, quoted } from "./lib/text.js";

export const meta = {
  description: "Collects claims, and keeps those that independent verifiers confirm",
  args: {
    input: { required: true, description: "A file, folder or glob; - for standard input" },
    as: { default: "auto", description: "Items are: files, lines, csv, jsonl or json" },
    question: { required: true, description: "What to look for" },
    votes: { type: "integer", default: 3, minimum: 1, description: "Verifiers for each claim; a majority must confirm it" },
    finder: { description: "The subagent that makes claims" },
    verifier: { description: "The subagent that checks them" },
    format: { default: "markdown", enum: ["markdown", "json"], description: "markdown or json" },
  },
};

const finder = await role(args.finder, "general-purpose", args.question);
const verifier = await role(args.verifier, "verifier");
const job = new Job(finder);
const schema = finder.findingsAs("claims");

const checked = await job.eachPart(await itemsOf(args), Math.min(finder.room, verifier.room), async ({ id, text }) => {
  phase("Find");
  const order = "Give each finding as one claim that can be checked, without your reasoning.";
  const { claims } = await finder.ask(id, `${id}:\n${quoted(text)}\n\n${args.question}\n${order}`, schema);
  return job.each([...new Set(claims)].map((claim) => ({ id: `${id}: ${claim}`, claim })), async ({ claim }) => {
    phase("Verify");
    const verdicts = await Promise.all(Array.from({ length: args.votes }, () => verify(verifier, id, claim, text)));
    return { id, claim, votes: verdicts.filter((verdict) => verdict.confirmed).length };
  });
});

const confirmed = checked.flat().filter(({ votes }) => votes > args.votes / 2);
const refuted = checked.flat().filter(({ votes }) => votes <= args.votes / 2);
const lines = (claims) => list(claims.map(({ id, claim, votes }) => `${inline(id)}: ${inline(claim)} (${votes} of ${args.votes})`));
await job.result(args.format, { confirmed, refuted }, `## Confirmed\n\n${lines(confirmed)}\n\n## Not confirmed\n\n${lines(refuted)}`);
