// A run as the page sees it: loaded from a report, or grown from the viewer's records.

/** Among more siblings than this, a node starts folded unless something in it failed. */
const MANY_SIBLINGS = 12;

/** Whether `pattern` occurs in a string or a number anywhere in `value`. */
function occursIn(value, pattern) {
  if (value == null) return false;
  if (typeof value !== "object") return pattern.test(value);
  return Object.values(value).some((inner) => occursIn(inner, pattern));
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
  }

  load({ root, ...report }) {
    this.report = report;
    const add = (saved, parent, siblings) => {
      const node = this.start(saved, parent);
      node.open = siblings <= MANY_SIBLINGS;
      for (const child of saved.children) add(child, node, saved.children.length);
      this.finish(node, saved);
    };
    add(root, null, 1);
    for (let node of this.failures()) for (; node; node = node.parent) node.open = true;
  }

  /** Applies one record of thena/viewer/runs.py. */
  apply({ report, added, started, finished }) {
    Object.assign(this.report, report);
    for (const [table, values] of Object.entries(added ?? {})) {
      for (const value of values) this.report[table].push(value);
    }
    if (started) this.start(started, this.nodes.get(started.parent) ?? this.root);
    if (this.nodes.has(finished?.path)) this.finish(this.nodes.get(finished.path), finished);
  }

  start({ kind, name, path, start_ms, data }, parent) {
    // A resumed run starts its unfinished nodes again, and they keep their place.
    let node = this.nodes.get(path);
    if (!node) {
      const depth = parent ? parent.depth + 1 : 0;
      node = { kind, name, path, start_ms, parent, depth, children: [], tokens: 0, open: true };
      this.nodes.set(path, node);
      if (parent) parent.children.push(node);
      else this.root = node;
    }
    return Object.assign(node, { status: "running", error: null, data: { ...data }, restarted_ms: start_ms });
  }

  finish(node, { status, duration_ms, error, data }) {
    Object.assign(node, { status, error, duration_ms: node.restarted_ms - node.start_ms + duration_ms });
    Object.assign(node.data, data);
    if (node.kind === "tool") this.spent.tool_calls += 1;
    if (node.kind !== "chat") return;
    this.spent.chat_calls += 1;
    for (const key of ["input_tokens", "output_tokens", "cost_usd"]) this.spent[key] += data[key] ?? 0;
    const tokens = (data.input_tokens ?? 0) + (data.output_tokens ?? 0);
    for (let above = node; above; above = above.parent) above.tokens += tokens;
  }

  durationOf(node) {
    return node.status === "running" ? Math.max(this.now - node.start_ms, 0) : node.duration_ms;
  }

  replyOf(node) {
    return this.report.messages[node.data.reply];
  }

  messagesOf(request) {
    return request.messages.flatMap(([start, end]) => this.report.messages.slice(start, end));
  }

  /** Every node, in the order of the tree. */
  *walk(node = this.root) {
    if (!node) return;
    yield node;
    for (const child of node.children) yield* this.walk(child);
  }

  /** Where errors began, as opposed to the nodes that they passed through. */
  failures() {
    const passedOn = (node) => node.children.some((child) => child.status === "error" && child.error === node.error);
    return [...this.walk()].filter((node) => node.status === "error" && !passedOn(node));
  }

  /** The nodes that hold `pattern`. A message counts for the first chat that has it, not for all. */
  find(pattern) {
    const { messages, tools } = this.report;
    const unclaimed = messages.map((message) => occursIn(message, pattern));
    const unclaimedTools = tools.map((list) => occursIn(list, pattern));
    const claims = ({ request, sent, reply }) => {
      const requests = [request, sent].filter(Boolean);
      const ranges = [...requests.flatMap((each) => each.messages), [reply, reply + 1]];
      const claim = (flags, start, end) => flags.slice(start, end).includes(true) && flags.fill(false, start, end);
      const ofMessages = ranges.map(([start, end]) => claim(unclaimed, start, end));
      return [...ofMessages, ...requests.map((each) => claim(unclaimedTools, each.tools, each.tools + 1))].some(Boolean);
    };
    return [...this.walk()].filter(({ kind, name, status, error, data }) => {
      const { request, sent, reply, ...rest } = data;
      if (kind === "chat") return claims(data) || occursIn([kind, name, status, error, rest], pattern);
      return occursIn([kind, name, status, error, data], pattern);
    });
  }
}
