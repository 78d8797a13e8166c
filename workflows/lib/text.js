// Measuring, cutting and quoting text.

/** The size of a text in UTF-8, which is what `room` counts. */
export function bytes(text) {
  if (!/[^\x00-\x7f]/.test(text)) return text.length;
  return unescape(encodeURIComponent(text.toWellFormed())).length;
}

/** [start, end] ranges that cover a text, each of at most `size` bytes, cut at line ends where there are any. */
export function ranges(text, size) {
  const found = [];
  for (let start = 0; start < text.length; ) {
    let end = Math.min(text.length, start + size);
    for (let used; (used = bytes(text.slice(start, end))) > size; ) end = start + Math.floor(((end - start) * size) / used);
    if (end < text.length) {
      const line = text.slice(start, end).lastIndexOf("\n") + 1;
      if (line > (end - start) / 2) end = start + line;
      else if (/[\udc00-\udfff]/.test(text[end])) end--;
    }
    found.push([start, end]);
    start = end;
  }
  return found;
}

export const slices = (text, size) => ranges(text, size).map(([start, end]) => text.slice(start, end));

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

export const squeezed = (text) => text.replace(/\s+/g, " ").trim();

/** One line in which nothing is Markdown. */
export const inline = (text) => squeezed(String(text)).replace(/[\\`*[\]<>|]/g, "\\$&");

export const list = (lines, none = "None.") => lines.map((line) => `- ${line}`).join("\n") || none;
