import { Job, itemsOf, role, score, shape, wholeOf } from "./lib/work.js";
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
};

const judge = await role(args.judge, "judge", args.criteria);
const job = new Job(judge);
const read = (item) => wholeOf(item, Math.floor(judge.room / 2));
const schema = shape({ reason: judge.text(200), winner: { enum: ["A", "B"] } });

/** Each pair is judged in both orders. A judge that goes by position disagrees with itself; then each is scored alone. */
async function match(pair, round) {
  const texts = await Promise.all(pair.map(read));
  const prefersFirst = async (a, b) => {
    const description = `A:\n${quoted(texts[a])}\n\nB:\n${quoted(texts[b])}\n\nWhich is better by these criteria: ${args.criteria}`;
    return (await judge.ask(`${pair[a].id} against ${pair[b].id}`, description, schema)).winner === "A";
  };
  const [forward, backward] = await Promise.all([prefersFirst(0, 1), prefersFirst(1, 0)]);
  let lead = forward - backward;
  if (!lead) {
    const [first, second] = await Promise.all(pair.map((item, index) => score(judge, item.id, texts[index], args.criteria)));
    lead = first.score - second.score;
  }
  const [winner, loser] = lead < 0 ? [pair[1], pair[0]] : pair;
  return { round, winner: winner.id, loser: loser.id, tie: !lead };
}

let standing = await itemsOf(args);
let matches = [];
// After a failed match the bracket stops: later rounds would be paid for, and then changed by a resume.
for (let round = 1; standing.length > 1 && !job.missing.length; round++) {
  phase(`Round ${round}`);
  const pairs = Array.from({ length: standing.length >> 1 }, (_, index) => standing.slice(2 * index, 2 * index + 2));
  const played = await job.each(pairs.map((pair) => ({ id: `${pair[0].id} against ${pair[1].id}`, pair })), ({ pair }) => match(pair, round));
  const losers = new Set(played.map(({ loser }) => loser));
  // The odd one out goes first, so that it does not sit out twice.
  if (standing.length % 2) standing.unshift(standing.pop());
  standing = standing.filter(({ id }) => !losers.has(id));
  matches = matches.concat(played);
}

const winner = standing.length === 1 ? { id: standing[0].id, text: await read(standing[0]) } : null;
const ties = matches.filter(({ tie }) => tie).length;
const verdict = winner
  ? `## Winner: ${inline(winner.id)}\n\n${quoted(winner.text)}\n\nMatches: ${matches.length}.${ties ? ` Ties, which the item listed first won: ${ties}.` : ""}`
  : standing.length ? `## No winner yet; still standing\n\n${list(standing.map(({ id }) => inline(id)))}` : "The input has no items.";
await job.result(args.format, { winner, standing: standing.map(({ id }) => id), matches }, verdict);
