// A run as the page sees it: loaded from a report, or grown from the viewer's records.

/** Among more siblings than this, a node starts folded unless something in it failed. */
const MANY_SIBLINGS = 12;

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

class Run {
  constructor() {
    this.clear();
  }

  clear() {
    /** What report.json holds beside the tree. */
    this.report = { status: "running", messages: [], tools: [], images: [], links: [] };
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
  apply({ fresh, report, added, started, finished }) {
    if (fresh) this.clear();
    Object.assign(this.report, fresh, report);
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
      node = {
        kind,
        name,
        path,
        start_ms,
        parent,
        depth,
        children: [],
        tokens: 0,
        cost: 0,
        open: true,
      };
      this.nodes.set(path, node);
      if (parent) parent.children.push(node);
      else this.root = node;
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
    if (node.kind === "tool" && status !== "paused") this.spent.tool_calls += 1;
    if (node.kind !== "chat") return;
    const tries = data.plugin_tries?.length ?? 1;
    this.spent.chat_calls += data.from_plugin ? 0 : tries + (data.fallbacks?.length ?? 0);
    for (const key of ["input_tokens", "output_tokens", "cost_usd"])
      this.spent[key] += data[key] ?? 0;
    const tokens = (data.input_tokens ?? 0) + (data.output_tokens ?? 0);
    for (let above = node; above; above = above.parent) {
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

  /** The indexes of a request's messages: ranges in a report, a chain from the viewer. */
  indexesOf({ messages }) {
    const indexes = [];
    if (Array.isArray(messages)) {
      for (let [index, end] of messages) while (index < end) indexes.push(index++);
      return indexes;
    }
    const { links } = this.report;
    for (let link = links[messages.last]; link; link = links[link[0]]) indexes.push(link[1]);
    return messages.first.concat(indexes.reverse());
  }

  messagesOf(request) {
    return this.indexesOf(request).map((index) => this.report.messages[index]);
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
    const [messages, tools] = [matching(this.report.messages), matching(this.report.tools)];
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
      const { kind, name, status, error, data } = node;
      const calls = kind === "chat" ? [data, ...(data.plugin_tries ?? [])] : [];
      return (
        calls.filter(claims).length > 0 ||
        occursIn([kind, name, status, error, ownData(node), calls.map((c) => c.error)], pattern)
      );
    });
  }
}
