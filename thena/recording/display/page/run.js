// A run as the page sees it: loaded from a report, or grown from a record's lines.

/** Among more siblings than this, a node starts folded unless something in it failed. */
const MANY_SIBLINGS = 12;

const MEDIA = ["images", "files"];

/** Whether `pattern` occurs in a string or a number anywhere in `value`. */
function occursIn(value, pattern) {
  if (value == null) return false;
  if (typeof value !== "object") return pattern.test(value);
  return Object.values(value).some((inner) => occursIn(inner, pattern));
}

/** A node's data, without a chat's references to the run's messages. */
function ownData({ kind, data }) {
  const { request, sent, reply, received, plugin_tries, ...rest } = data;
  return kind === "chat" ? rest : data;
}

/** Turns the numbers in a record, which start again when a run is resumed, into indexes. */
class Numbers {
  threads = new Map();
  histories = [];
  /** A record holds a picture or a document once. After that, a message has its number here. */
  media = [];

  constructor(report) {
    this.report = report;
    [this.firstMessage, this.firstTools] = [report.messages.length, report.tools.length];
  }

  add({ messages = [], tools = [], histories = [] }, chat) {
    const index = (number) => this.firstMessage + number;
    for (const message of messages) {
      for (const table of MEDIA) message[table] &&= message[table].map(this.placeIn(table));
      this.report.messages.push(message);
    }
    for (const list of tools) this.report.tools.push(list);
    for (const { system, thread, base, keeps, adds } of histories) {
      const edit = { system: system.map(index), keeps, adds: adds.map(index) };
      edit.base = this.threads.get(base);
      this.threads.set(thread, edit);
      this.histories.push(edit);
    }
    for (const call of [chat, ...(chat.plugin_tries ?? [])]) {
      for (const form of ["reply", "received"]) if (form in call) call[form] = index(call[form]);
      for (const request of [call.request, call.sent].filter(Boolean)) {
        request.messages = this.histories[request.messages];
        request.tools += this.firstTools;
      }
    }
  }

  placeIn(table) {
    return (part) => {
      if (typeof part === "number") return this.media[part];
      this.media.push((this.report[table] ??= []).push(part) - 1);
      return this.media.at(-1);
    };
  }
}

class Run {
  constructor() {
    this.clear();
  }

  clear() {
    /** What report.json holds beside the tree. */
    this.report = { status: "running", messages: [], tools: [], images: [] };
    this.root = null;
    this.nodes = new Map();
    /** What the nodes have spent so far, until the run gives its own account. */
    this.spent = { chat_calls: 0, tool_calls: 0, input_tokens: 0, output_tokens: 0, cost_usd: 0 };
    /** The run's clock, in milliseconds, for nodes that are still running. */
    this.now = 0;
    /** Where that clock stood when a record's own began. */
    this.delay = 0;
  }

  load({ root, ...report }) {
    this.report = report;
    const add = (saved, parent, siblings) => {
      const node = this.start(saved, parent);
      node.open = siblings <= MANY_SIBLINGS;
      for (const child of saved.children) add(child, node, saved.children.length);
      this.finish(node, saved);
      node.earlier_tries = saved.earlier_tries ?? [];
    };
    add(root, null, 1);
    this.openFailures();
  }

  /** Loads the lines of a run that has not ended. The last may be torn. */
  loadRecord(text) {
    const lines = text.trimEnd().split("\n");
    lines.forEach((line, index) => {
      try {
        this.apply(parseJson(line));
      } catch (error) {
        if (index < lines.length - 1 || !this.root) throw error;
      }
    });
    const { status, usage } = this.root.status === "running" ? {} : this.root.data;
    Object.assign(this.report, { status: status ?? "unfinished", usage });
    for (const node of this.nodes.values()) {
      node.open = (node.parent?.children.length ?? 1) <= MANY_SIBLINGS;
      if (node.status !== "running") continue;
      Object.assign(node, { duration_ms: this.durationOf(node), status: "unfinished", open: true });
    }
    this.openFailures();
  }

  openFailures() {
    for (let node of this.failures()) for (; node; node = node.parent) node.open = true;
  }

  /** Applies a line of a record, or the viewer's news of the whole run, which is `report`. */
  apply({ report, at_ms, added, started, finished, earlier, ...opening }) {
    if (opening.run_id) this.clear();
    if (earlier) this.load(earlier);
    if (earlier) this.delay = earlier.duration_ms;
    Object.assign(this.report, opening, report);
    if (at_ms != null) this.now = this.delay + at_ms;
    if (started && started.parent == null) this.numbers = new Numbers(this.report);
    if (started) {
      this.start({ ...started, start_ms: this.now }, this.nodes.get(started.parent) ?? this.root);
    }
    if (added) this.numbers.add(added, finished.data);
    if (this.nodes.has(finished?.path)) this.finish(this.nodes.get(finished.path), finished);
  }

  start({ kind, name, path, start_ms, data }, parent) {
    // A resumed run starts its unfinished nodes again, and they keep their place.
    let node = this.nodes.get(path);
    if (!node) {
      const depth = parent ? parent.depth + 1 : 0;
      node = {
        kind,
        name,
        path,
        start_ms,
        parent,
        depth,
        children: [],
        earlier_tries: [],
        tokens: 0,
        cost: 0,
        unpriced: 0,
        open: true,
      };
      this.nodes.set(path, node);
      if (parent) parent.children.push(node);
      else this.root = node;
    } else {
      node.earlier_tries.push({ status: node.status, error: node.error, data: node.data });
    }
    return Object.assign(node, {
      status: "running",
      error: null,
      data: { ...data },
      restarted_ms: start_ms,
    });
  }

  finish(node, { status, duration_ms, error, data }) {
    Object.assign(node, {
      status,
      error,
      duration_ms: node.restarted_ms - node.start_ms + duration_ms,
    });
    Object.assign(node.data, data);
    if (status === "unfinished") return;
    if (node.kind === "tool" && status !== "paused") this.spent.tool_calls += 1;
    if (node.kind !== "chat") return;
    const tries = data.plugin_tries?.length ?? 1;
    this.spent.chat_calls += data.from_plugin ? 0 : tries + (data.fallbacks?.length ?? 0);
    for (const key of ["input_tokens", "output_tokens", "cost_usd"])
      this.spent[key] += data[key] ?? 0;
    const tokens = (data.input_tokens ?? 0) + (data.output_tokens ?? 0);
    const replies = data.from_plugin ? [] : (data.plugin_tries ?? [data]);
    const unpriced = replies.filter((one) => one.finish && one.cost_usd == null).length;
    for (let above = node; above; above = above.parent) {
      above.unpriced += unpriced;
      above.tokens += tokens;
      above.cost += data.cost_usd ?? 0;
    }
  }

  durationOf(node) {
    return node.status === "running" ? Math.max(this.now - node.start_ms, 0) : node.duration_ms;
  }

  replyOf(node) {
    return this.report.messages[node.data.reply];
  }

  /** The indexes of a request's messages: ranges in a report, a chain of edits in a record. */
  indexesOf({ messages }) {
    const indexes = [];
    if (Array.isArray(messages)) {
      for (let [index, end] of messages) while (index < end) indexes.push(index++);
      return indexes;
    }
    for (let edit = messages, wanted = Infinity; edit && wanted; edit = edit.base) {
      indexes.push(edit.adds.slice(0, Math.max(wanted - edit.keeps, 0)));
      wanted = Math.min(wanted, edit.keeps);
    }
    return messages.system.concat(indexes.reverse().flat());
  }

  messagesOf(request) {
    return this.indexesOf(request).map((index) => this.report.messages[index]);
  }

  filesOf(message) {
    return message.files?.map((index) => this.report.files[index]) ?? [];
  }

  /** What a search reads of a message: its own words, and those of its documents. */
  wordsOf(message) {
    const { images, files, ...own } = message;
    return [own, this.filesOf(message).map(({ name, url, text }) => [name, url, text])];
  }

  /** Every node, in the order of the tree. */
  *walk(node = this.root) {
    if (!node) return;
    yield node;
    for (const child of node.children) yield* this.walk(child);
  }

  /** Where errors began, as opposed to the nodes that they passed through. */
  failures() {
    const passedOn = (node) =>
      node.children.some((child) => child.status === "error" && child.error === node.error);
    return [...this.walk()].filter((node) => node.status === "error" && !passedOn(node));
  }

  /** The nodes that hold `pattern`. A message counts only for the first chat that has it. */
  find(pattern) {
    const matching = (table) =>
      new Set([...table.keys()].filter((index) => occursIn(table[index], pattern)));
    const messages = matching(this.report.messages.map((message) => this.wordsOf(message)));
    const tools = matching(this.report.tools);
    const claims = ({ request, sent, reply, received }) => {
      const unclaimed = messages.size + tools.size;
      for (const each of [request, sent].filter(Boolean)) {
        if (messages.size) for (const index of this.indexesOf(each)) messages.delete(index);
        tools.delete(each.tools);
      }
      for (const index of [reply, received]) messages.delete(index);
      return messages.size + tools.size < unclaimed;
    };
    return [...this.walk()].filter((node) => {
      const { kind, name, status, error, data, earlier_tries } = node;
      const calls = kind === "chat" ? [data, ...(data.plugin_tries ?? [])] : [];
      const errors = [...calls, ...earlier_tries].map((one) => one.error);
      return (
        calls.filter(claims).length > 0 ||
        occursIn([kind, name, status, error, ownData(node), errors], pattern)
      );
    });
  }
}
