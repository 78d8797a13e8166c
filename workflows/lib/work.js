// What the workflows share: choosing subagents, reading input, running many tasks, merging and reporting.
import { incomplete, readItems, room } from "deepagent";
import { bytes, inline, list, quoted, slices } from "./text.js";

export const badInput = (message) => Object.assign(new Error(message), { code: "usage" });

/** A schema for an object in which every property is required. */
export const shape = (properties) => ({ type: "object", properties, required: Object.keys(properties), additionalProperties: false });

/**
 * The subagent that was asked for, else the usual one, else general-purpose. `room` is the bytes of input that fit
 * beside `instructions`, `ask` gives it a task, and `answer` one whose result is a short text.
 */
export async function role(chosen, usual, ...instructions) {
  const name = chosen ?? ((await subagents()).some((agent) => agent.name === usual) ? usual : "general-purpose");
  const { bytes: total, small, concurrency } = await room({ subagent: name });
  const left = total - bytes(instructions.join("")) - 400;
  if (left < 200) throw badInput(`the instructions leave no room for input in the context of ${name}'s model`);
  const ask = (label, description, responseSchema) => task({ subagentType: name, label, description, responseSchema });
  // A small model rambles unless its grammar ends the text.
  const text = (maxLength = 300) => (small ? { type: "string", maxLength } : { type: "string" });
  const listOf = (items, maxItems = 3) => (small ? { type: "array", items, maxItems } : { type: "array", items });
  // ...and leaves a list empty unless it has first said what it sees.
  const findingsAs = (name) => shape({ ...(small && { answer: text(300) }), [name]: listOf(text(200)) });
  const answer = async (label, description, most = 400) => {
    if (!small) return ask(label, description);
    const { answer } = await ask(label, description, shape({ answer: { ...text(most), minLength: 1 } }));
    return answer.length < most ? answer : `${answer} [cut]`;
  };
  return { name, room: left, concurrency, ask, answer, text, listOf, findingsAs };
}

export async function itemsOf({ input, as }) {
  const { items, skipped, reasons } = await readItems({ source: input, as });
  if (skipped.length) console.log(`skipped: ${skipped.map((path) => `${path} (${reasons?.[path] ?? "binary"})`).join(", ")}`);
  return items;
}

export const textOf = async (item) => item.text ?? (await tools.readFile({ file_path: item.path }));

/** An item as {id, text} parts that each fit in `size` bytes. */
export async function partsOf(item, size) {
  const texts = slices(await textOf(item), size);
  return texts.map((text, index) => ({ id: texts.length > 1 ? `${item.id} (part ${index + 1} of ${texts.length})` : item.id, text }));
}

/** An item's text, for a job that cannot be done on parts of it. */
export async function wholeOf(item, size) {
  const text = await textOf(item);
  if (bytes(text) > size) throw new Error(`it has ${bytes(text)} bytes, and only ${size} fit the model's context`);
  return text;
}

/** A workflow's run: it keeps track of what could not be done, so that a partial result says so. */
export class Job {
  missing = [];

  constructor(agent) {
    // Enough to keep every slot busy, without holding all the input in memory at once.
    this.width = agent.concurrency * 2;
  }

  /** The results of `work` on each item, in the items' order. Those that fail are left out and noted. */
  async each(items, work) {
    const results = new Array(items.length).fill([]);
    const missing = [];
    let next = 0;
    const lane = async () => {
      for (let index; (index = next++) < items.length; ) {
        try {
          results[index] = [await work(items[index], index)];
        } catch (error) {
          missing[index] = { id: items[index].id, reason: error.message };
        }
      }
    };
    await Promise.all(Array.from({ length: Math.min(this.width, items.length) }, lane));
    this.missing = this.missing.concat(missing.filter(Boolean));
    return results.flat();
  }

  /** `each`, over the parts of every item. */
  async eachPart(items, size, work) {
    return (await this.each(items, async (item) => this.each(await partsOf(item, size), work))).flat();
  }

  /** Merges notes into one answer, in as many levels as the model's context needs. */
  async merge(notes, agent, question) {
    for (let level = 1; notes.length; level++) {
      const groups = [];
      for (const note of notes.flatMap((note) => slices(note, agent.room))) {
        const size = bytes(note) + 2;
        if (!groups.length || groups.at(-1).size + size > agent.room) groups.push({ id: `merge ${level}.${groups.length + 1}`, size: 0, notes: [] });
        groups.at(-1).notes.push(note);
        groups.at(-1).size += size;
      }
      const isLast = groups.length === 1;
      const order = isLast ? "Summarize these notes in a few sentences, the most important findings first, each with its source. They are to answer this" : "Condense these notes to at most a quarter, keeping every source, number and fact that bears on this";
      phase(`Merge ${level}`);
      const merged = await this.each(groups, (group) => agent.answer(group.id, `${quoted(group.notes.join("\n\n"))}\n\n${order}: ${question}`, isLast ? 1200 : 600));
      if (isLast) return merged[0] ?? notes.join("\n\n");
      if (merged.join("").length >= notes.join("").length) throw new Error(`${agent.name} does not shorten the notes, so they cannot be merged`);
      notes = merged;
    }
    return "";
  }

  /** Marks the run as unfinished if anything is missing. */
  async close() {
    this.missing.sort((a, b) => (a.id < b.id ? -1 : 1));
    const names = this.missing.slice(0, 5).map(({ id }) => id).join(", ");
    if (names) await incomplete({ reason: `missing from the result: ${names}${this.missing.length > 5 ? ` and ${this.missing.length - 5} more` : ""}` });
  }

  /** The workflow's result: `data` with format=json, else `markdown`. */
  async result(format, data, markdown) {
    await this.close();
    if (format === "json") return { ...data, missing: this.missing };
    const gaps = list(this.missing.map(({ id, reason }) => `${inline(id)}: ${inline(reason)}`));
    return this.missing.length ? `${markdown}\n\n## Missing from this result\n\n${gaps}` : markdown;
  }
}

/** How good a text is by some criteria, from 1 to 10. The judge sees no other candidate. */
export function score(judge, id, text, criteria) {
  const schema = shape({ reason: judge.text(200), score: { type: "integer", minimum: 1, maximum: 10 } });
  return judge.ask(`score ${id}`, `${quoted(text)}\n\nScore this from 1 (worst) to 10 (best) by these criteria: ${criteria}`, schema);
}

/** Whether an independent verifier confirms a claim. It sees the claim and the evidence, and nobody's reasoning. */
export function verify(verifier, id, claim, evidence) {
  const schema = shape({ reason: verifier.text(250), confirmed: { type: "boolean" } });
  return verifier.ask(`verify ${id}`, `${id}:\n${quoted(evidence)}\n\nClaim: ${claim}\n\nIs this claim true? Explain in one sentence.`, schema);
}
