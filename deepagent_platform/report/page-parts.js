// The page's scripts are joined into one. Everything from the run enters it as text nodes, never as markup.
export const { view, diffs } = JSON.parse(document.getElementById("data").textContent);
export const byId = (id) => document.getElementById(id);

/** Data as indented lines, in which a text has its own line breaks. */
export function text(value, indent = "") {
  if (value === null || typeof value !== "object") return String(value).replaceAll("\n", `\n${indent}`);
  const inner = `${indent}  `;
  const lines = Object.entries(value).map(([key, item]) => {
    const shown = text(item, inner);
    if (Array.isArray(value)) return `- ${shown}`;
    const isBlock = shown.includes("\n") || (item && typeof item === "object" && Object.keys(item).length);
    return isBlock ? `${key}:\n${inner}${shown}` : `${key}: ${shown}`;
  });
  return lines.join(`\n${indent}`) || "(none)";
}

export function money({ cost, unpriced_tokens: unpriced }) {
  if (cost === null) return "unpriced";
  const known = `$${cost.toFixed(cost > 0 && cost < 0.1 ? 4 : 2)}`;
  return unpriced ? `${known} + ${unpriced.toLocaleString("en")} tokens unpriced` : known;
}

export function duration(seconds) {
  if (seconds < 0.95) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 59.5) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  const [whole, minutes] = [Math.round(seconds), Math.round(seconds / 60)];
  if (whole < 3600) return `${Math.floor(whole / 60)} min ${whole % 60} s`;
  return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

export function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  for (const child of children.flat(2)) if (child) element.append(child);
  if (tag === "pre") element.tabIndex = 0;
  return element;
}

export const block = (title, value, className) => [make("h4", "", title), make("pre", className, text(value))];
export const section = (title, ...children) => make("section", "", make("h2", "", title), ...children);

export function link(words, href) {
  return Object.assign(make("a", "", words), { href });
}

export function lazyDetails(className, summary, fill) {
  const details = make("details", className, make("summary", "", summary));
  details.addEventListener("toggle", () => details.append(make("div", "", fill())), { once: true });
  return details;
}

export function patch(diff) {
  const kinds = { "+": "added", "-": "removed", "@": "soft" };
  const lines = diff.replace(/\n$/, "").split("\n");
  return make(
    "pre",
    "diff",
    lines.map((line) => make("span", kinds[line[0]], `${line}\n`)),
  );
}

export const steps = (list) =>
  list.flatMap((step) =>
    step.kind === "tool"
      ? [
          ...block(`Calls ${step.text}`, step.args),
          ...(step.output === null ? [] : block("It returns", step.output, step.ok ? "" : "failed")),
        ]
      : block(step.kind === "reply" ? "Says" : `Is told (${step.kind})`, step.text),
  );
