// The tree and its timeline. Only the rows in view exist, so its cost does not grow with the run.

const SPARE_ROWS = 40;

const KIND_TONES = {
  agent: "violet",
  chat: "blue",
  tool: "green",
  loop: "amber",
  parallel: "teal",
  each: "teal",
  branch: "pink",
};

const toneOf = ({ status, kind }) =>
  ({ error: "red", denied: "amber" })[status] ?? KIND_TONES[kind] ?? "grey";
const oneLine = (value) =>
  value == null ? "" : asText(value, 0).slice(0, 200).replace(/\s+/g, " ");

/** What is worth knowing of a node before opening it. */
function nodeTags({ kind, status, data, earlier_tries, parent }) {
  return [
    status !== "ok" && status !== "running" && statusTag(status),
    kind === "loop" &&
      data.stopped_by &&
      tag(data.stopped_by === "until" ? "grey" : "amber", `stopped by ${data.stopped_by}`),
    (data.tool_call_source === "rescued" || data.source === "rescued") && tag("pink", "rescued"),
    data.finish === "length" && tag("amber", "cut off"),
    data.finish === "refusal" && tag("amber", "refused"),
    data.attempts > 1 && tag("amber", plural(data.attempts, "attempt")),
    data.fallbacks?.length > 0 && tag("amber", "fallback"),
    earlier_tries.some((one) => one.status !== "paused") && tag("amber", "tried again"),
    kind === "tool" && data.approved === true && tag("green", "approved"),
    parent && data.forked_from && tag("grey", "inherited"),
    data.from_plugin && tag("teal", "from a plugin"),
  ];
}

function nodeHint(run, node, open) {
  const { kind, data } = node;
  if (node.status === "error") return oneLine(node.error ?? data.result);
  if (kind === "loop") return data.iterations == null ? "" : plural(data.iterations, "iteration");
  if (kind === "each") return data.items == null ? "" : plural(data.items, "item");
  if (kind === "branch") return data.route == null ? "" : `→ ${data.route}`;
  if (kind === "tool") return oneLine(data.arguments);
  if (node.flight) return oneLine(node.flight.draft.content);
  if (kind === "chat") {
    const reply = run.replyOf(node);
    const calls = reply?.tool_calls?.map((call) => call.name).join(", ");
    return calls ? `→ ${calls}` : oneLine(reply?.content);
  }
  const parts = [data.iteration && `iteration ${data.iteration}`, !open && oneLine(data.output)];
  return parts.filter(Boolean).join(" · ");
}

/** A round step that cuts `span` into at most five parts. */
function tickStep(span) {
  const unit = span > 18e6 ? 36e5 : span > 3e5 ? 6e4 : 1;
  const power = unit * 10 ** Math.floor(Math.log10(span / unit / 5));
  return [1, 2, 5, 10].map((factor) => factor * power).find((step) => span / step <= 5);
}

class Tree {
  /** The nodes that have a row, in order. */
  listed = [];
  /** The rows in view, by node. */
  rows = new Map();
  /** During a search: its pattern, a matching text by node, and those nodes and their ancestors. */
  search = null;
  selected = null;
  /** The node whose span fills the timeline, if not the whole run. */
  zoomed = null;

  constructor(run, onSelect) {
    this.run = run;
    this.onSelect = onSelect;
    this.axis = element("div", { class: "axis" });
    this.canvas = element("div", { class: "rows" });
    this.view = element(
      "div",
      { class: "tree", role: "tree", tabindex: 0, "aria-label": "Steps of the run" },
      this.canvas,
    );
    this.view.onscroll = () => this.draw();
    this.view.onkeydown = (event) => this.press(event);
    new ResizeObserver(() => this.refresh()).observe(this.view);
    const names = [
      element("span", {}, "Step"),
      number("Duration"),
      number("Tokens", "tokens"),
      this.axis,
    ];
    this.elements = [element("div", { class: "column-names" }, names), this.view];
  }

  isOpen(node) {
    return node.children.length > 0 && (this.search ? this.search.kept.has(node) : node.open);
  }

  /** Lists the nodes again, after the run, the search or a fold has changed. */
  refresh() {
    this.listed = [];
    const list = (node) => {
      if (this.search && !this.search.kept.has(node)) return;
      this.listed.push(node);
      if (this.isOpen(node)) node.children.forEach(list);
    };
    if (this.run.root) list(this.run.root);
    this.rowHeight = parseFloat(getComputedStyle(this.view).getPropertyValue("--row"));
    this.canvas.style.height = `${this.listed.length * this.rowHeight}px`;
    this.draw();
  }

  filter(pattern) {
    this.search = null;
    if (pattern) {
      const [found, kept] = [search(this.run, pattern), new Set()];
      for (let node of found.keys())
        for (; node && !kept.has(node); node = node.parent) kept.add(node);
      this.search = { pattern, found, kept };
    }
    this.refresh();
  }

  draw() {
    if (!this.run.root) return arrange(this.canvas, []);
    const scope = this.zoomed ?? this.run.root;
    const span = Math.max(this.run.durationOf(scope), 0.01);
    this.drawAxis(span);

    const first = Math.max(0, Math.floor(this.view.scrollTop / this.rowHeight) - SPARE_ROWS);
    const count = Math.ceil(this.view.clientHeight / this.rowHeight) + 2 * SPARE_ROWS;
    const inView = this.listed.slice(first, first + count);
    this.rows = new Map(inView.map((node) => [node, this.rowOf(node)]));
    inView.forEach((node, offset) => {
      const { row, hint, duration, bar } = this.rows.get(node);
      if (node.flight) fill(hint, this.hintOf(node));
      const from = (node.start_ms - scope.start_ms) / span;
      const to = from + this.run.durationOf(node) / span;
      row.id = `row-${first + offset}`;
      row.style.top = `${(first + offset) * this.rowHeight}px`;
      row.ariaSelected = node === this.selected;
      duration.textContent = formatDuration(this.run.durationOf(node));
      bar.hidden = to < 0 || from > 1.01;
      bar.style.left = `${100 * Math.max(from, 0)}%`;
      bar.style.width = `${100 * (Math.min(to, 1) - Math.max(from, 0))}%`;
    });
    arrange(
      this.canvas,
      [...this.rows.values()].map(({ row }) => row),
    );
    this.view.setAttribute("aria-activedescendant", this.rows.get(this.selected)?.row.id ?? "");
  }

  drawAxis(span) {
    const step = tickStep(span);
    const ticks = [0, 1, 2, 3, 4].map((index) => index * step).filter((ms) => ms / span < 0.86);
    fill(
      this.axis,
      ticks.map((ms) =>
        element("span", { style: `left: ${(100 * ms) / span}%` }, ms ? formatDuration(ms) : "0"),
      ),
    );
    this.canvas.style.setProperty("--tick", `${(100 * step) / span}%`);
  }

  /** The row of `node`. It is kept while it reads the same, so that a live update spoils no click. */
  rowOf(node) {
    const open = this.isOpen(node);
    const folds = node.children.length > 0;
    const [pattern, match] = [this.search?.pattern, this.search?.found.get(node)];
    const key = [node.status, node.tokens, node.number, open, folds, pattern, !match].join();
    if (this.rows.get(node)?.key === key) return this.rows.get(node);

    const onclick = (event) => {
      event.stopPropagation();
      this.fold(node, !open);
    };
    // A model's owner, as in "owner/model", would crowd out what the model said.
    const isModel = node.kind === "chat" && !pattern;
    const title = titleOf(isModel ? { ...node, name: node.name.split("/").at(-1) } : node);
    const name = element("span", { class: "name clipped" }, marked(title, pattern));
    const hint = element("span", { class: "muted clipped" }, this.hintOf(node));
    const label = element(
      "div",
      { class: "label" },
      element("span", { class: "indent", style: `--depth: ${node.depth}` }),
      element(
        "span",
        { class: "twisty", onclick: folds ? onclick : null },
        folds && icon("chevron"),
      ),
      icon(node.kind),
      element("div", { class: "words" }, element("div", {}, name, nodeTags(node)), hint),
    );
    const [duration, bar] = [number(""), element("span", { class: "bar" })];
    const attributes = {
      class: `row ${toneOf(node)}`,
      role: "treeitem",
      "aria-level": node.depth + 1,
      "aria-expanded": folds ? open : null,
      "data-kind": node.kind,
      onclick: () => this.select(node, { raise: true }),
    };
    const lane = element("div", { class: "lane" }, bar);
    const row = element(
      "div",
      attributes,
      label,
      duration,
      number(formatTokens(node.tokens), "tokens"),
      lane,
    );
    row.classList.toggle("running", node.status === "running");
    row.classList.toggle("context", Boolean(this.search && !this.search.found.has(node)));
    return { key, row, hint, duration, bar };
  }

  /** A few words on `node`. During a search they are those around its match. */
  hintOf(node) {
    const [pattern, match] = [this.search?.pattern, this.search?.found.get(node)];
    const isInName = match === titleOf(node) || match === node.kind || match === node.status;
    if (match && !isInName) return marked(excerpt(match, pattern), pattern);
    return marked(nodeHint(this.run, node, this.isOpen(node)), pattern);
  }

  fold(node, open) {
    node.open = open;
    this.refresh();
  }

  /** Shows `node` in the tree and beside it. `how` goes to `onSelect`. */
  select(node, how = {}) {
    this.selected = node;
    for (let above = node.parent; above; above = above.parent) above.open = true;
    this.refresh();
    const top = this.listed.indexOf(node) * this.rowHeight;
    const lowest = top + this.rowHeight - this.view.clientHeight;
    if (top >= 0) this.view.scrollTop = Math.min(top, Math.max(this.view.scrollTop, lowest));
    this.onSelect(node, how);
  }

  /** Selects the one of `nodes` that follows the selection, or the first. */
  selectNext(nodes) {
    if (nodes.length) this.select(nodes[(nodes.indexOf(this.selected) + 1) % nodes.length]);
  }

  press(event) {
    const node = this.selected;
    const index = this.listed.indexOf(node);
    const go = (to) => this.listed[to] && this.select(this.listed[to]);
    const canClose = () => this.isOpen(node) && !this.search;
    const actions = {
      ArrowDown: () => go(index + 1),
      ArrowUp: () => go(index - 1),
      Home: () => go(0),
      End: () => go(this.listed.length - 1),
      ArrowRight: () => (this.isOpen(node) ? go(index + 1) : this.fold(node, true)),
      ArrowLeft: () => (canClose() ? this.fold(node, false) : go(this.listed.indexOf(node.parent))),
      Enter: () => this.select(node, { raise: true }),
    };
    if (!node || !actions[event.key] || event.altKey || event.metaKey) return;
    event.preventDefault();
    actions[event.key]();
  }
}
