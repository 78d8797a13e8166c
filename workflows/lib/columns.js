// The new columns of a table: how they are written, asked for and checked.
import { list } from "./text.js";
import { badInput } from "./work.js";

const TYPES = { text: "string", string: "string", boolean: "boolean", integer: "integer", number: "number" };

/** From `name`, `name=integer` or `name=a,b,c`. A `?` after a type allows no value. */
export function parseColumn(spec) {
  const [name, ...rest] = String(spec).split("=");
  const kind = rest.join("=").trim();
  const column = { name: name.trim(), type: TYPES[(kind || "text").toLowerCase().replace(/\?$/, "")] };
  if (!column.name) throw badInput(`the column "${spec}" has no name; write name, name=boolean or name=a,b,c`);
  if (/(:\s*(text|string|bool(ean)?|integer|number)|^\S+\?)$/i.test(column.name) && !kind) {
    throw badInput(`write the column "${spec}" as name, name=boolean, name=number? or name=a,b,c`);
  }
  if (/\w=\w/.test(kind)) throw badInput(`"${spec}" looks like several columns; give each one by itself, in a list`);
  if (typeof column.type === "string") return { ...column, isOptional: kind.endsWith("?") };
  const labels = [...new Set(kind.split(",").map((label) => label.trim()))].filter(Boolean);
  if (labels.length < 2) {
    throw badInput(`the column "${spec}" needs a type (boolean, integer or number), or at least two labels`);
  }
  return { name: column.name, type: "string", labels };
}

export function schemaOf({ type, labels, isOptional }, agent) {
  if (labels) return { type, enum: labels };
  if (type === "string") return agent.text(300);
  return { type: isOptional ? [type, "null"] : type };
}

/** A model's value as the column holds it, or undefined if it is none. What is plainly meant counts. */
export function valueFor({ type, labels, isOptional }, given) {
  if (given === null && isOptional) return null;
  if (!["string", "number", "boolean"].includes(typeof given)) return undefined;
  const text = String(given).trim();
  if (labels) {
    const alike = labels.filter((label) => label.toLowerCase() === text.toLowerCase());
    return labels.find((label) => label === text) ?? (alike.length === 1 ? alike[0] : undefined);
  }
  if (type === "string") return String(given);
  if (type === "boolean") return /^(true|false)$/i.test(text) ? text.toLowerCase() === "true" : undefined;
  const number = /^-?\d+(\.\d+)?(e[-+]?\d+)?$/i.test(text) ? Number(text) : Number.NaN;
  return (type === "integer" ? Number.isSafeInteger(number) : Number.isFinite(number)) ? number : undefined;
}

function kindOf({ type, labels, isOptional }) {
  if (labels) return `one of\n${list(labels)}`;
  const kinds = { string: "a short text", boolean: "true or false", integer: "a whole number", number: "a number" };
  return kinds[type] + (isOptional ? ", or null if there is none" : "");
}

export const inWords = (columns) => columns.map((column) => `${column.name}: ${kindOf(column)}`).join("\n");

/** For a small model, which is not shown a schema. */
export function askedOfOne(columns) {
  const [{ labels }] = columns;
  return labels && columns.length === 1 ? `Choose the closest of these:\n${list(labels)}` : inWords(columns);
}
