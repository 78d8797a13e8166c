// Measuring, cutting and quoting text.

/** The size of a text in UTF-8, which is what `room` counts. */
export function bytes(text) {
  if (!/[\x80-\uffff]/.test(text)) return text.length;
  // QuickJS has no TextEncoder. This gives one character for each byte.
  return unescape(encodeURIComponent(text.toWellFormed())).length;
}

/** [start, end] ranges that cover a text, each of at most `size` bytes, cut at line ends where there are any. */
export function ranges(text, size) {
  const found = [];
  let start = 0;
  while (start < text.length) {
    let end = Math.min(text.length, start + size);
    let used = bytes(text.slice(start, end));
    while (used > size) {
      end = start + Math.floor(((end - start) * size) / used);
      used = bytes(text.slice(start, end));
    }
    if (end < text.length) {
      const afterLastLine = text.slice(start, end).lastIndexOf("\n") + 1;
      const splitsAPair = /[\udc00-\udfff]/.test(text[end]);
      if (afterLastLine > (end - start) / 2) end = start + afterLastLine;
      else if (splitsAPair) end--;
    }
    found.push([start, end]);
    start = end;
  }
  return found;
}

export const slices = (text, size) => ranges(text, size).map(([start, end]) => text.slice(start, end));

/** Items in their order, in groups whose sizes add up to at most `size`. One that is larger stands alone. */
export function packed(items, size, sizeOf) {
  const groups = [];
  let used = Number.POSITIVE_INFINITY;
  for (const item of items) {
    const needed = sizeOf(item);
    if (used + needed > size) {
      groups.push([]);
      used = 0;
    }
    groups.at(-1).push(item);
    used += needed;
  }
  return groups;
}

/** The end of a text, of at most `size` bytes. */
export function lastBytes(text, size) {
  while (bytes(text) > size) text = text.slice(Math.ceil(text.length / 4));
  return text;
}

/** A text between fences that nothing in it can close. */
export function quoted(text) {
  let fence = "```";
  while (text.includes(fence)) fence += "`";
  return `${fence}\n${text.replace(/\n$/, "")}\n${fence}`;
}

/** Those of the texts that are there, with an empty line between them. */
export const paragraphs = (...texts) => texts.filter(Boolean).join("\n\n");

export const squeezed = (text) => text.replace(/\s+/g, " ").trim();

/** One line in which nothing is Markdown. */
export const inline = (text) => squeezed(String(text)).replace(/[\\`*[\]<>|]/g, "\\$&");

export const list = (lines, none = "None.") => lines.map((line) => `- ${line}`).join("\n") || none;
