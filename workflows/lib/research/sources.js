// The sources of a report: files, pages and search results, each as {id, text, pictures}.
import { hasWeb, readItems, searchTool } from "deepagent";
import { badInput } from "../work.js";

const NO_WEB = 'to read addresses, name their hosts in "web: {allow: [...]}"; a lead also needs the tool web_fetch';
const IMAGE = /\.(png|jpe?g|gif|webp|bmp|tiff?)$/i;
const PICTURE = /^\[(page \d+ of \d+|.+) (?:is|has) a picture\]$/gm;
const ADDRESS = /https?:\/\/[^\s"'<>)\]]*[^\s"'<>)\].,;]/g;

/** A search result as lines, so that its texts are as they would be quoted. */
function flat(value) {
  if (value === null || typeof value !== "object") return String(value ?? "");
  if (Array.isArray(value)) return value.map(flat).join("\n\n");
  return Object.entries(value)
    .map(([key, item]) => `${key}:\n\n${flat(item)}`)
    .join("\n\n");
}

/** A search's results, each named by the document that it says it is from, or else by the search. */
function hitsIn(result, search) {
  const hits = Array.isArray(result) ? result : (result?.results ?? result?.result);
  return (Array.isArray(hits) ? hits : [result]).map((hit) => {
    const name = [hit?.url, hit?.link, hit?.source, hit?.path, hit?.title].find((each) => typeof each === "string");
    return { id: name || search, text: flat(hit) };
  });
}

export class Sources {
  /** Links that were followed in vain. They do not make the report incomplete, as a source that was named does. */
  unread = [];
  pagesLeft = 0;
  #fresh = [];
  #tried = new Set();
  #search = null;

  constructor(job) {
    this.job = job;
  }

  /** Those that have not been read yet. */
  take() {
    return this.#fresh.splice(0);
  }

  linksIn(text) {
    return text.match(ADDRESS) ?? [];
  }

  /** All that can fail for the caller's mistake, before anything is spent. */
  async open({ input, urls, search, max_pages }) {
    this.pagesLeft = (await hasWeb()) ? max_pages : 0;
    if (urls.length && !(await hasWeb())) throw badInput(NO_WEB);
    if (search) this.#search = await searchTool({ name: search });
    const listed = (await Promise.all(input.map((each) => this.#pathsIn(each)))).flat();
    const files = [...new Set(listed.map(({ id }) => id))].map((id) => ({ id }));
    const found = [
      ...(await this.job.each(files, ({ id }) => this.#file(id))),
      ...(await this.job.each(this.#untried(urls), ({ id }) => this.#page(id))),
    ];
    if (!found.length && !search) {
      const [first] = this.job.missing;
      throw badInput(first ? `no source can be read: ${first.reason}` : `${input.join(", ")} has no source to read`);
    }
    this.#add(found);
  }

  async search(queries) {
    if (!this.#search) return;
    const { tool, argument } = this.#search;
    const searches = [...new Set(queries)].map((query) => ({ id: `search for ${query}`, query }));
    const found = await this.job.each(searches, async ({ id, query }) => {
      return hitsIn(await tools[tool]({ [argument]: query }), id);
    });
    for (const [id, hits] of Map.groupBy(found.flat(), (hit) => hit.id)) {
      this.#add([{ id, text: [...new Set(hits.map(({ text }) => text))].join("\n\n"), pictures: [], isPage: true }]);
    }
  }

  async follow(links) {
    const chosen = this.#untried(links).slice(0, this.pagesLeft);
    this.pagesLeft -= chosen.length;
    const pages = await Promise.allSettled(chosen.map(({ id }) => this.#page(id)));
    for (const [index, { value, reason }] of pages.entries()) {
      if (value) this.#add([value]);
      else this.unread.push({ id: chosen[index].id, reason: reason.message });
    }
  }

  #add(sources) {
    for (const source of sources) this.#fresh.push(source);
  }

  #untried(urls) {
    const ids = [...new Set(urls.map((url) => url.trim().split("#")[0]))].filter((id) => !this.#tried.has(id));
    for (const id of ids) this.#tried.add(id);
    return ids.map((id) => ({ id }));
  }

  async #pathsIn(input) {
    if (!input.includes("*") && (IMAGE.test(input) || /\.pdf$/i.test(input))) return [{ id: input }];
    const { items, skipped, reasons } = await readItems({ source: input, as: "files" });
    const isSeen = (path) => reasons[path] === "binary" && (IMAGE.test(path) || /\.pdf$/i.test(path));
    for (const id of skipped.filter((path) => !isSeen(path))) this.unread.push({ id, reason: reasons[id] });
    const isDrawing = (path) => path !== input && /\.svg$/i.test(path);
    const paths = items.map(({ path }) => path);
    for (const id of paths.filter(isDrawing)) this.unread.push({ id, reason: "a drawing" });
    return [...paths.filter((path) => !isDrawing(path)), ...skipped.filter(isSeen)].map((id) => ({ id }));
  }

  async #file(id) {
    const file_path = JSON.stringify(id);
    if (IMAGE.test(id)) return { id, text: "", pictures: [{ id, call: `read_file(file_path=${file_path})` }] };
    const text = await tools.readFile({ file_path: id });
    const callAt = (before) => `read_file(file_path=${file_path}, offset=${before.split("\n").length - 1}, limit=1)`;
    return /\.pdf$/i.test(id) ? withPictures(id, text, callAt) : { id, text, pictures: [] };
  }

  async #page(id) {
    const text = await tools.webFetch({ url: id });
    const callAt = (before) => `web_fetch(url=${JSON.stringify(id)}, offset=${[...before].length})`;
    return { ...withPictures(id, text, callAt), isPage: true };
  }
}

function withPictures(id, text, callAt) {
  const pictures = [...text.matchAll(PICTURE)].map((match) => ({
    id: match[1].startsWith("page ") ? `${id}, ${match[1]}` : id,
    call: callAt(text.slice(0, match.index)),
  }));
  return { id, text: text.replace(PICTURE, "").trim() && text, pictures };
}
