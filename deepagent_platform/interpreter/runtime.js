// The globals that scripts see. Every call to the outside is queued here and leaves in a batch; time and
// randomness come in from outside. So a script's course is decided by what it is sent, and can be replayed.
(() => {
  const { stringify, parse } = JSON;
  const AsyncFunction = (async () => {}).constructor;
  const BATCH_CHARACTERS = 1 << 20;
  const LOG_CHARACTERS = 8000;

  const waiting = new Map();
  const sharedTexts = new Map();
  const logs = [];
  const pieces = [];
  let outbox = [];
  let sent = 0;
  let logged = 0;
  let lastCall = 0;
  let lastSharedText = 0;
  let currentPhase = null;
  let ending = null;
  let generation = 0;
  let now = 0;
  let seed = 0;

  const RealDate = Date;
  // It creeps within a step, so that a loop which waits for the clock ends.
  RealDate.now = () => {
    now += 0.001;
    return Math.floor(now);
  };
  globalThis.Date = new Proxy(RealDate, {
    construct: (target, values, child) => Reflect.construct(target, values.length ? values : [target.now()], child),
    apply: (target) => new target(target.now()).toString(),
  });
  RealDate.prototype.constructor = Date;
  globalThis.performance = { now: () => RealDate.now() };
  Math.random = () => {
    seed = (seed + 0x9e3779b9) | 0;
    let mixed = Math.imul(seed ^ (seed >>> 16), 0x85ebca6b);
    mixed = Math.imul(mixed ^ (mixed >>> 13), 0xc2b2ae35);
    return ((mixed ^ (mixed >>> 16)) >>> 0) / 2 ** 32;
  };

  const failure = (code, message) => Object.assign(new Error(message), { code });

  function json(value) {
    const parents = [];
    return stringify(value, function (_, item) {
      if (typeof item === "bigint" || typeof item === "symbol") return item.toString();
      if (typeof item === "number" && !Number.isFinite(item)) return String(item);
      if (typeof item === "function") return `[function ${item.name}]`;
      if (typeof item !== "object" || item === null) return item;
      while (parents.length && parents.at(-1).shown !== this) parents.pop();
      if (parents.some((parent) => parent.item === item)) return "[circular]";
      if (item instanceof Promise) return "[a promise: await it]";
      let shown = item;
      if (item instanceof Error) shown = { name: item.name, message: item.message, ...item };
      else if (item instanceof Map) shown = Object.fromEntries(item);
      else if (item instanceof Set) shown = [...item];
      parents.push({ item, shown });
      return shown;
    });
  }
  const show = (value) => (typeof value === "string" ? value : (json(value) ?? "undefined"));

  const call = (kind, name, args) =>
    new Promise((resolve, reject) => {
      let line;
      try {
        line = stringify({ id: lastCall + 1, kind, name, args: args ?? {}, phase: currentPhase });
      } catch (error) {
        return reject(failure("invalid_arguments", `the arguments of ${name} are not JSON: ${error.message}`));
      }
      outbox.push(line);
      waiting.set(++lastCall, { resolve, reject });
    });

  const host = new Proxy({}, { get: (_, name) => (args) => call("host", name, args) });

  async function workflow(name, given) {
    const { modules, args } = await host.loadWorkflow({ name, args: given ?? {} });
    const loaded = { deepagent: new Proxy({}, { get: (_, name) => exported[name] ?? host[name] }) };
    for (const [file, body] of modules) {
      try {
        loaded[file] = await new AsyncFunction("args", "$modules", body)(args, loaded);
      } catch (error) {
        if (error instanceof Error && !error.code) error.workflow ??= file;
        throw error;
      }
    }
    return loaded[modules.at(-1)[0]];
  }

  function log(...values) {
    if (logged > LOG_CHARACTERS) return;
    const line = values
      .map(show)
      .join(" ")
      .slice(0, LOG_CHARACTERS + 1 - logged);
    logged += line.length + 1;
    logs.push(logged > LOG_CHARACTERS ? `${line}\n[the rest of the log is cut]` : line);
  }

  function explain(error) {
    if (!(error instanceof Error)) return { code: "script", message: `Uncaught ${show(error)}`.slice(0, 4000) };
    if (error instanceof InternalError && error.message === "out of memory")
      return { code: "out_of_memory", message: "" };
    // The body of a constructed function starts on its third line.
    const line = /<input>:(\d+)/.exec(error.stack)?.[1];
    let place = "";
    if (error.workflow) place = ` (in workflow ${error.workflow}${line ? `, line ${line - 2}` : ""})`;
    else if (line && !error.code) place = ` (line ${line - 2})`;
    const kind = error.code ? `${error.name} [${error.code}]` : error.name;
    return {
      code: String(error.code ?? "script"),
      message: `${kind}: ${error.message}`.slice(0, 4000) + place,
      plain: String(error.message).slice(0, 4000),
    };
  }

  /** Puts the texts and lists that came ahead in pieces back into their value. */
  function withPieces(value, largeParts) {
    for (const [field, count] of largeParts) {
      const own = pieces.splice(0, count);
      const whole = typeof own[0] === "string" ? own.join("") : own.flat();
      if (field === null) return whole;
      value[field] = whole;
    }
    return value;
  }

  const operations = {
    async start({ body, declares, keep, limit, delegates, ...given }) {
      for (const [name, value] of Object.entries(delegation)) {
        if (delegates) Object.defineProperty(globalThis, name, { value, configurable: true });
        else delete globalThis[name];
      }
      for (const [name, value] of Object.entries(helpers)) {
        const isCalledAsOurs = typeof globalThis[name] !== "function" && new RegExp(`await ${name}\\(`).test(body);
        if (delegates && (!(name in globalThis) || isCalledAsOurs)) globalThis[name] = value;
      }
      const own = ++generation;
      waiting.clear();
      sharedTexts.clear();
      seed = given.seed;
      logged = 0;
      currentPhase = null;
      ending = null;
      let outcome;
      try {
        const script = new AsyncFunction(body);
        for (const name of declares) if (!(name in globalThis)) globalThis[name] = undefined;
        const value = await script();
        let output = limit ? show(value) : (json(value) ?? "null");
        if (limit && output.length > limit) {
          globalThis[keep] = value;
          const note = `cut at ${limit} of ${output.length} characters; the whole value is in the variable ${keep}`;
          output = `${output.slice(0, limit)}\n[${note}]`;
        }
        outcome = { output };
      } catch (error) {
        outcome = { error: explain(error) };
      }
      if (own === generation) ending = outcome;
    },
    settle({ outcomes }) {
      for (const [id, error, value, largeParts] of outcomes) {
        const { resolve, reject } = waiting.get(id);
        waiting.delete(id);
        if (error) reject(failure(error.code, error.message));
        else resolve(withPieces(value, largeParts));
      }
    },
    piece: ({ piece }) => pieces.push(piece),
  };

  const idsOf = (drafts) => [drafts ?? []].flat().map((draft) => String(draft?.id ?? draft));

  function dispatch(name, request) {
    if (request?.constructor !== Object) return call("task", name, request);
    const sent = { ...request, $shared: [] };
    if (request.from !== undefined) sent.from = idsOf(request.from);
    const news = [];
    for (const key of ["context", "background", "instructions"]) {
      const text = request[key];
      if (typeof text !== "string") continue;
      const isNew = !sharedTexts.has(text);
      if (isNew) news.push(text);
      if (isNew) sharedTexts.set(text, ++lastSharedText);
      sent.$shared.push([key, sharedTexts.get(text), isNew ? text : ""]);
      delete sent[key];
    }
    const before = lastCall;
    const answer = call("task", name, sent);
    const wasSent = lastCall > before;
    if (!wasSent) for (const text of news) sharedTexts.delete(text);
    return answer;
  }

  async function unwrapped(answer) {
    const { value, failure: error } = await answer;
    if (error) throw failure(error.code, error.message);
    return value;
  }

  // Scripts often have variables of these names, which may take their place.
  const helpers = {
    draft: (request) => dispatch("draft", request),
    check: (name, drafts) => unwrapped(host.check({ name, drafts: idsOf(drafts) })),
    merge: (drafts) => unwrapped(host.merge({ drafts: idsOf(drafts) })),
    readItems: (request) => host.readItems(request),
  };
  const exported = {
    ...helpers,
    canMerge: (drafts) => host.canMerge({ drafts: idsOf(drafts) }),
    hold: (drafts) => unwrapped(host.hold({ drafts: idsOf(drafts) })),
    editsOf: (drafts) => unwrapped(host.editsOf({ drafts: idsOf(drafts) })),
    runOn: (drafts, options) => unwrapped(host.runOn({ ...options, drafts: idsOf(drafts) })),
  };

  const delegation = {
    task: (request) => dispatch("task", request),
    subagents: () => host.subagents(),
    workflow,
  };

  const globals = {
    tools: new Proxy(
      {},
      {
        get: (_, name) =>
          typeof name === "string" && !["then", "toJSON"].includes(name)
            ? (args) => call("tool", name, args)
            : undefined,
      },
    ),
    phase: (name) => {
      currentPhase = String(name).slice(0, 100);
    },
    console: Object.freeze({ log, info: log, warn: log, error: log, debug: log }),
    $receive(text) {
      const message = parse(text);
      now = message.now ?? now;
      operations[message.op](message);
    },
    $report(mayHaveJobs) {
      if (mayHaveJobs && !waiting.size && !ending) return "";
      const calls = [];
      let size = 0;
      while (sent < outbox.length && size < BATCH_CHARACTERS) {
        calls.push(outbox[sent]);
        size += outbox[sent].length;
        outbox[sent] = null;
        sent++;
      }
      if (sent === outbox.length) {
        outbox = [];
        sent = 0;
      }
      const rest = stringify({ logs: logs.splice(0), ending: outbox.length || waiting.size ? null : ending });
      return `${outbox.length ? "+" : "."}{"calls":[${calls.join(",")}],${rest.slice(1)}`;
    },
  };
  for (const [name, value] of Object.entries(globals)) Object.defineProperty(globalThis, name, { value });
  globalThis.args = {};
})();
