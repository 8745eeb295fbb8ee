// A run as the page sees it: loaded from a report, or grown from a record's lines.

/** Among more siblings than this, a node starts folded unless something in it failed. */
const MANY_SIBLINGS = 12;

/** A node's name, which for a model call starts with its number. */
const titleOf = ({ name, number }) => (number ? `#${number} ${name}` : name);

const endOf = (node) => node.start_ms + (node.duration_ms ?? 0);
const latest = (nodes) => nodes.reduce((a, b) => (endOf(b) >= endOf(a) ? b : a), nodes[0]);

/** A node's data, without a chat's references to the run's messages. */
function ownData({ kind, data }) {
  const { request, sent, reply, received, plugin_tries, ...rest } = data;
  return kind === "chat" ? rest : data;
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
    /** How many model calls the tree can account for, with those that a kill interrupted. */
    this.mostCalls = 0;
    this.hasGap = false;
    this.chats = [];
    /** The ids of the calls that a person denied. */
    this.denied = new Set();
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
      // A fork starts the steps around its first one again, but they had not been tried in it.
      const isTry = ({ status, end_ms }) => status !== "unfinished" || end_ms > saved.start_ms;
      node.earlier_tries = saved.earlier_tries?.filter(isTry) ?? [];
      if (node.kind === "chat") for (const one of node.earlier_tries) this.charge(node, one);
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
    if (earlier) {
      this.load(earlier);
      this.delay = Math.max(earlier.duration_ms, endOf(latest([...this.nodes.values()])));
    }
    Object.assign(this.report, opening, report);
    if (at_ms != null) this.now = this.delay + at_ms;
    if (started && started.parent == null) this.numbers = new Numbers(this.report);
    if (started) {
      this.start({ ...started, start_ms: this.now }, this.nodes.get(started.parent) ?? this.root);
    }
    if (added) this.numbers.add(added, finished.data);
    if (this.nodes.has(finished?.path)) this.finish(this.nodes.get(finished.path), finished);
  }

  /** Takes in what the viewer sends at one look. */
  catchUp({ now_ms, usage, records, flights }) {
    for (const record of records) this.apply(record);
    this.now = now_ms ?? this.now;
    if (usage) this.report.usage = usage;
    for (const { path, request, draft } of flights) {
      const node = this.nodes.get(path);
      if (!node) continue;
      if (request) node.flight = { request: { ...request, inFlight: true } };
      node.flight.draft = draft;
    }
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
      if (kind === "chat") this.chats.push(node);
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
    Object.assign(node.data, data);
    const isDenied = node.kind === "tool" && node.data.approved === false && !error;
    if (isDenied) this.denied.add(node.data.call_id);
    Object.assign(node, {
      status: isDenied ? "denied" : status,
      error,
      duration_ms: Math.max(node.restarted_ms - node.start_ms + duration_ms, 0),
      flight: null,
    });
    this.charge(node, node);
  }

  /** Counts what one try of `node` spent. */
  charge(node, { status, data }) {
    if (node.kind === "tool" && !["unfinished", "paused", "denied"].includes(status))
      this.spent.tool_calls += 1;
    if (node.kind !== "chat" || data.from_plugin) return;
    const replies = data.plugin_tries ?? [data];
    this.mostCalls += replies.length + (data.fallbacks?.length ?? 0);
    if (status === "unfinished") return;
    this.spent.chat_calls += replies.length + (data.fallbacks?.length ?? 0);
    for (const key of ["input_tokens", "output_tokens", "cost_usd"])
      this.spent[key] += data[key] ?? 0;
    const tokens = (data.input_tokens ?? 0) + (data.output_tokens ?? 0);
    const unpriced = replies.filter((one) => one.finish && one.cost_usd == null).length;
    for (let above = node; above; above = above.parent) {
      above.unpriced += unpriced;
      above.tokens += tokens;
      above.cost += data.cost_usd ?? 0;
    }
  }

  /** Works out what takes the whole tree: the calls' numbers, and whether a part is missing. */
  settle() {
    const { status, usage, content, partial, cut } = this.report;
    this.chats.sort((a, b) => a.start_ms - b.start_ms);
    let count = 0;
    const wasSent = ({ status, data }) =>
      !data.from_plugin && (status !== "cancelled" || data.request || content === false);
    for (const chat of this.chats) chat.number = wasSent(chat) ? ++count : null;

    // A run is not done while a step waits, so that step went on where this page could not see.
    const isLeft = (node) =>
      node.status === "running" ? cut : node.status === "paused" && status === "done";
    for (const node of [...this.nodes.values()].filter(isLeft)) {
      if (node === this.root) continue;
      Object.assign(node, { status: "unrecorded", duration_ms: node.duration_ms ?? null });
      this.hasGap = true;
    }
    if (cut && this.root && status !== "running")
      Object.assign(this.root, { status: "unrecorded", duration_ms: this.report.duration_ms });
    const spentMore =
      usage &&
      status !== "running" &&
      (usage.input_tokens > this.spent.input_tokens ||
        (content !== false && usage.chat_calls > this.mostCalls));
    this.isPartial = Boolean(partial || cut || this.hasGap || spentMore);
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

  /** A request in flight holds its messages, tools and media itself. Others refer to them. */
  messagesOf(request) {
    if (request.inFlight) return request.messages;
    return this.indexesOf(request).map((index) => this.report.messages[index]);
  }

  toolsOf({ inFlight, tools }) {
    return inFlight ? tools : (this.report.tools[tools] ?? []);
  }

  mediaOf(message, table) {
    const whole = (part) => (typeof part === "number" ? this.report[table][part] : part);
    return message[table]?.map(whole) ?? [];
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
      !node.data.traceback &&
      node.children.some((child) => child.status === "error" && child.error === node.error);
    return [...this.walk()].filter((node) => node.status === "error" && !passedOn(node));
  }
}
