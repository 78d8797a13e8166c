import { Job, itemsOf, planned, role, score, shape, wholeOf, workFor } from "./lib/work.js";
import { inline, list, quoted } from "./lib/text.js";

export const meta = {
  description: "Picks the best item by judging pairs",
  args: {
    input: { required: true, description: "A file, folder or glob; - for standard input" },
    as: { default: "auto", description: "Items are: files, lines, csv, jsonl or json" },
    criteria: { required: true, description: "What makes one item better than another" },
    judge: { description: "The subagent that compares" },
    format: { default: "markdown", enum: ["markdown", "json"], description: "markdown or json" },
  },
  leadArgs: [],
};

const judge = await role(args.judge, "judge", args.criteria);
const job = new Job(judge);
const read = (item) => wholeOf(item, Math.floor(judge.room / 2));
const schema = shape({ reason: judge.text(200), winner: { enum: ["A", "B"] } });

async function prefersFirst(a, b) {
  const question = `Which is better by these criteria: ${args.criteria}`;
  const description = `A:\n${quoted(a.text)}\n\nB:\n${quoted(b.text)}\n\n${question}`;
  const { winner } = await judge.ask(`${a.id} against ${b.id}`, description, schema);
  return winner === "A";
}

/** Positive if `a` is better; 0 for a tie. A judge that goes by position disagrees with itself; then scores decide. */
async function compare(a, b) {
  const [prefersA, prefersB] = await Promise.all([prefersFirst(a, b), prefersFirst(b, a)]);
  if (prefersA !== prefersB) return prefersA ? 1 : -1;
  const [first, second] = await Promise.all([a, b].map(({ id, text }) => score(judge, id, text, args.criteria)));
  return first.score - second.score;
}

async function play(pair, round) {
  const [a, b] = await Promise.all(pair.map(async (item) => ({ id: item.id, text: await read(item) })));
  const lead = await compare(a, b);
  const [winner, loser] = lead < 0 ? [b, a] : [a, b];
  return { round, winner: winner.id, loser: loser.id, tie: lead === 0 };
}

function pairsOf(items) {
  const pairs = [];
  for (let index = 0; index + 1 < items.length; index += 2) {
    const pair = items.slice(index, index + 2);
    pairs.push({ id: `${pair[0].id} against ${pair[1].id}`, pair });
  }
  return pairs;
}

let standing = await itemsOf(args);
await planned(workFor(judge, standing.slice(1), 2));
let matches = [];
// After a failed match the bracket stops: later rounds would be paid for, and then changed by a resume.
for (let round = 1; standing.length > 1 && !job.missing.length; round++) {
  phase(`Round ${round}`);
  const played = await job.each(pairsOf(standing), ({ pair }) => play(pair, round));
  const losers = new Set(played.map(({ loser }) => loser));
  // The odd one out goes first, so that it does not sit out twice.
  if (standing.length % 2) standing.unshift(standing.pop());
  standing = standing.filter(({ id }) => !losers.has(id));
  matches = matches.concat(played);
}

const ids = standing.map(({ id }) => id);
const winner = standing.length === 1 ? { id: ids[0], text: await read(standing[0]) } : null;

function verdict() {
  if (!standing.length) return "The input has no items.";
  if (!winner) return `## No winner yet; still standing\n\n${list(ids.map(inline))}`;
  const ties = matches.filter(({ tie }) => tie).length;
  const aboutTies = ties ? ` Ties, which the item listed first won: ${ties}.` : "";
  return `## Winner: ${inline(winner.id)}\n\n${quoted(winner.text)}\n\nMatches: ${matches.length}.${aboutTies}`;
}

await job.result(args.format, { winner, standing: ids, matches }, verdict());
