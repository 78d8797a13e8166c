// What the workflows share: choosing subagents, reading input, running many tasks, merging and reporting.
import { estimate, incomplete, readItems, room } from "deepagent";
import { bytes, inline, list, packed, quoted, slices } from "./text.js";

const BYTES_AROUND_AN_INPUT = 400;
const SUMMARIZE =
  "Summarize these notes in a few sentences, the most important findings first, each with its source. " +
  "They are to answer this";
const CONDENSE = "Condense these notes to at most a quarter, keeping every source, number and fact that bears on this";

/** An error that is the caller's: the command exits 2. */
export const badInput = (message) => Object.assign(new Error(message), { code: "usage" });

/** A schema for an object in which every property is required. */
export const shape = (properties) => ({
  type: "object",
  properties,
  required: Object.keys(properties),
  additionalProperties: false,
});

/** The subagent that was asked for, else the usual one, else general-purpose. */
async function nameFor(chosen, usual) {
  if (chosen) return chosen;
  const hasUsual = (await subagents()).some((agent) => agent.name === usual);
  return hasUsual ? usual : "general-purpose";
}

/** A subagent, ready for tasks that each carry `instructions`. */
export const role = (chosen, usual, ...instructions) => roleWith({}, chosen, usual, instructions);

/** The same, for tasks that bring all that they need. */
export const withoutTools = (chosen, usual, ...instructions) => roleWith({ tools: false }, chosen, usual, instructions);

async function roleWith(own, chosen, usual, instructions) {
  const name = await nameFor(chosen, usual);
  const { bytes: total, small, concurrency, version, setup } = await room({ subagent: name, ...own });
  const left = total - bytes(instructions.join("")) - BYTES_AROUND_AN_INPUT;
  if (left < 200) throw badInput(`the instructions leave no room for input in the context of ${name}'s model`);

  /** Gives it a task. */
  function ask(label, description, responseSchema, options) {
    return task({ subagentType: name, label, description, responseSchema, ...own, ...options });
  }

  /** The schema of a text. A small model rambles unless its grammar ends it. */
  function text(maxLength = 300) {
    return small ? { type: "string", maxLength } : { type: "string" };
  }

  /** The schema of a list, which is short for a small model. */
  function listOf(items, maxItems = 3) {
    return small ? { type: "array", items, maxItems } : { type: "array", items };
  }

  /** The schema of a list of findings under `key`. A small model leaves it empty unless it first says what it sees. */
  function findingsAs(key) {
    const findings = { [key]: listOf(text(200)) };
    return shape(small ? { answer: text(300), ...findings } : findings);
  }

  /** Gives it a task whose result is a short text. */
  async function answer(label, description, most = 400) {
    if (!small) return ask(label, description);
    const result = await ask(label, description, shape({ answer: { ...text(most), minLength: 1 } }));
    return result.answer.length < most ? result.answer : `${result.answer} [cut]`;
  }

  // `room` is the bytes of input that fit beside the instructions.
  return { name, room: left, small, version, setup, options: own, concurrency, ask, answer, text, listOf, findingsAs };
}

export async function itemsOf({ input, as }) {
  const { items, skipped, reasons } = await readItems({ source: input, as });
  const named = skipped.map((path) => `${path} (${reasons?.[path] ?? "binary"})`);
  if (named.length) console.log(`skipped: ${named.join(", ")}`);
  return items;
}

/** The least that an agent will be given for some items: `times` tasks for each, or for each of its parts. */
export function workFor(agent, items, times = 1) {
  const sizes = items.map((item) => item.bytes ?? bytes(item.text ?? ""));
  const tasks = sizes.reduce((sum, size) => sum + Math.max(1, Math.ceil(size / agent.room)), 0);
  const total = sizes.reduce((sum, size) => sum + size, 0);
  return {
    ...agent.options,
    subagent: agent.name,
    tasks: tasks * times,
    bytes: total * times,
    answerBytes: 30 * tasks * times,
  };
}

/** Stops the run, before it spends anything, if this work is past one of its limits. */
export const planned = (...work) => estimate({ work, enforce: true });

export const textOf = async (item) => item.text ?? (await tools.readFile({ file_path: item.path }));

/** An item as {id, text} parts that each fit in `size` bytes. */
export async function partsOf(item, size) {
  const texts = slices(await textOf(item), size);
  if (texts.length === 1) return [{ id: item.id, text: texts[0] }];
  return texts.map((text, index) => ({ id: `${item.id} (part ${index + 1} of ${texts.length})`, text }));
}

/** An item's text, for a job that cannot be done on parts of it. */
export async function wholeOf(item, size) {
  const text = await textOf(item);
  if (bytes(text) > size) throw new Error(`it has ${bytes(text)} bytes, and only ${size} fit the model's context`);
  return text;
}

/** Notes, joined into as few texts of at most `size` bytes as they fit in. */
function groupsOf(notes, size) {
  const parts = notes.flatMap((note) => slices(note, size));
  return packed(parts, size, (part) => bytes(part) + 2).map((group) => group.join("\n\n"));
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
    const outcomes = items.map(() => null);
    let next = 0;
    const lane = async () => {
      while (next < items.length) {
        const index = next++;
        try {
          outcomes[index] = { result: await work(items[index], index) };
        } catch (error) {
          outcomes[index] = { gap: { id: items[index].id, reason: error.message } };
        }
      }
    };
    await Promise.all(Array.from({ length: Math.min(this.width, items.length) }, lane));
    const results = [];
    for (const { result, gap } of outcomes) {
      if (gap) this.missing.push(gap);
      else results.push(result);
    }
    return results;
  }

  /** `each`, over the parts of every item. */
  async eachPart(items, size, work) {
    return (await this.each(items, async (item) => this.each(await partsOf(item, size), work))).flat();
  }

  /** Merges notes into one answer, in as many levels as the model's context needs. */
  async merge(notes, agent, question) {
    for (let level = 1; notes.length; level++) {
      const groups = groupsOf(notes, agent.room).map((text, index) => ({ id: `merge ${level}.${index + 1}`, text }));
      const isLast = groups.length === 1;
      const order = `${isLast ? SUMMARIZE : CONDENSE}: ${question}`;
      phase(`Merge ${level}`);
      const merged = await this.each(groups, ({ id, text }) => {
        return agent.answer(id, `${quoted(text)}\n\n${order}`, isLast ? 1200 : 600);
      });
      if (isLast) return merged[0] ?? notes.join("\n\n");
      if (merged.join("").length >= notes.join("").length) {
        throw new Error(`${agent.name} does not shorten the notes, so they cannot be merged`);
      }
      notes = merged;
    }
    return "";
  }

  /** Marks the run as unfinished if anything is missing. */
  async close() {
    if (!this.missing.length) return;
    this.missing.sort((a, b) => (a.id < b.id ? -1 : 1));
    const named = this.missing.slice(0, 5).map(({ id }) => id);
    const more = this.missing.length > named.length ? ` and ${this.missing.length - named.length} more` : "";
    await incomplete({ reason: `missing from the result: ${named.join(", ")}${more}` });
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
  const description = `${quoted(text)}\n\nScore this from 1 (worst) to 10 (best) by these criteria: ${criteria}`;
  return judge.ask(`score ${id}`, description, schema);
}

/** Whether an independent verifier confirms a claim. It sees the claim and the evidence, and nobody's reasoning. */
export function verify(verifier, id, claim, evidence, options) {
  const schema = shape({ reason: verifier.text(250), confirmed: { type: "boolean" } });
  const description = `${id}:\n${quoted(evidence)}\n\nClaim: ${claim}\n\nIs this claim true? Explain in one sentence.`;
  return verifier.ask(`verify ${id}`, description, schema, options);
}
