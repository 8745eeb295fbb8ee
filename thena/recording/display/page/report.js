// The page of one run, saved or live.

class ReportPage {
  run = new Run();
  tree = new Tree(this.run, (node, raise) => this.showNode(node, raise));
  pattern = null;
  failures = [];

  runId = element("span", { class: "clipped" });
  connection = element("span", {});
  summary = element("section", { class: "summary" });
  caveat = element("p", { class: "notice amber", hidden: "" });
  found = element("span", { class: "number", role: "status" });
  nextFailure = element("button", {
    title: "Go to the next failure",
    onclick: () => this.tree.selectNext(this.failures),
  });
  zoom = element(
    "button",
    { title: "Fit the timeline to the selected step", onclick: () => this.switchZoom() },
    "Zoom",
  );
  detail = element("aside", {
    class: "detail panel",
    tabindex: 0,
    "aria-label": "The selected step",
  });

  constructor(indexAddress) {
    const search = searchField("Search", (pattern) => this.searchFor(pattern));
    search.onkeydown = ({ key }) => {
      if (key === "Enter" && this.tree.search) this.tree.selectNext([...this.tree.search.found]);
      if (key === "ArrowDown") this.tree.view.focus();
    };
    addEventListener("keydown", ({ key }) => key === "Escape" && this.lowerDetail());
    addEventListener(
      "pointerdown",
      ({ target }) => this.detail.contains(target) || this.lowerDetail(),
    );
    const fold = element(
      "button",
      { title: "Fold or unfold every step", onclick: () => this.foldAll() },
      "Fold",
    );
    const toolbar = element(
      "div",
      { class: "toolbar" },
      search,
      this.found,
      this.nextFailure,
      fold,
      this.zoom,
    );
    const outline = element("section", { class: "outline panel" }, toolbar, this.tree.elements);
    const trail = [
      "/",
      element("a", { href: indexAddress }, "runs"),
      "/",
      this.runId,
      this.connection,
    ];
    document.body.prepend(
      masthead(trail),
      this.summary,
      this.caveat,
      element("main", {}, outline, this.detail),
    );
  }

  /** Draws the run as it now stands. */
  update() {
    const { run, tree } = this;
    this.failures = run.failures();
    fill(this.nextFailure, tag("red", formatCount(this.failures.length)), "failed");
    this.nextFailure.hidden = !this.failures.length;
    this.showSummary();
    tree.filter(this.pattern);
    if (!run.root) return;
    // A live page keeps its selection through a new connection, which makes every node anew.
    const kept = run.nodes.get(tree.selected?.path);
    if (!kept) tree.select(this.firstToShow());
    else if (kept !== tree.selected) tree.select(kept);
    else if (kept.status !== this.shownStatus) this.showNode(kept);
  }

  /** The node that the address names, or what made the run fail, or else any failure. */
  firstToShow() {
    const { nodes, root } = this.run;
    const named = nodes.get(new URLSearchParams(location.hash.slice(1)).get("path"));
    const fatal = root.error && this.failures.find((node) => node.error === root.error);
    return named || fatal || this.failures[0] || root;
  }

  showSummary() {
    const { report, root, spent } = this.run;
    const caveats = [
      report.notice,
      report.status === "unfinished" &&
        "This run has not ended: it is still going, or its process was killed.",
      report.content === false && "This report was written without content, so it holds no text.",
    ];
    this.caveat.textContent = caveats.filter(Boolean).join(" ");
    this.caveat.hidden = !this.caveat.textContent;
    if (!root) return;
    const usage = report.usage ?? spent;
    const tokens = (count) =>
      count ? formatTokens(count) + (usage.unmetered_calls ? "+" : "") : "";
    const figures = [
      ["Duration", formatDuration(this.run.durationOf(root))],
      ["Model calls", formatCount(usage.chat_calls)],
      ["Tool calls", formatCount(usage.tool_calls)],
      ["Tokens in", tokens(usage.input_tokens)],
      ["Tokens out", tokens(usage.output_tokens)],
      ["Cost", formatCost(usage.cost_usd, usage.unpriced_calls ?? root.unpriced)],
    ];
    const title = element(
      "div",
      { class: "headline" },
      element("h1", { class: "clipped" }, root.name),
      statusTag(report.status),
    );
    const subtitle = [formatDate(report.started_at), oneLine(root.data.prompt)]
      .filter(Boolean)
      .join(" · ");
    fill(
      this.summary,
      element("div", {}, title, element("p", { class: "muted clipped" }, marked(subtitle))),
      facts(figures, "figures"),
    );
    this.runId.textContent = report.run_id;
    document.title = `${root.name} · ${report.status} · thena`;
  }

  showNode(node, raise) {
    this.shownStatus = node.status;
    const close = element("button", { class: "close", onclick: () => this.lowerDetail() }, "Close");
    const name = element("h2", { class: "clipped" }, marked(node.name));
    const kind = node.name !== node.kind && element("span", { class: "muted" }, node.kind);
    const title = element(
      "div",
      { class: `headline ${toneOf(node)}` },
      icon(node.kind),
      name,
      kind,
      nodeTags(node),
      close,
    );
    const heading = element("header", {}, title, element("p", { class: "path" }, node.path));
    fill(this.detail, heading, new Detail(this.run, this.pattern).of(node));
    if (raise) {
      this.detail.classList.add("raised");
      history.replaceState(null, "", `#${new URLSearchParams({ path: node.path })}`);
    }
    this.detail.scrollTop = 0;
    this.detail.querySelector("mark")?.scrollIntoView({ block: "center" });
  }

  lowerDetail() {
    this.detail.classList.remove("raised");
  }

  searchFor(pattern) {
    this.pattern = pattern;
    this.tree.filter(pattern);
    const found = this.tree.search?.found;
    this.found.textContent = found ? `${formatCount(found.size)} found` : "";
    const shown = found?.values().next().value ?? this.tree.selected;
    if (shown) this.tree.select(shown);
  }

  /** Folds all below the run itself or, if they are folded, unfolds everything. */
  foldAll() {
    const { root, nodes } = this.run;
    const open = !root?.children.some((child) => child.open && child.children.length);
    for (const node of nodes.values()) node.open = open || node === root;
    this.tree.refresh();
  }

  switchZoom() {
    this.tree.zoomed = this.tree.zoomed ? null : this.tree.selected;
    this.zoom.textContent = this.tree.zoomed ? "Whole run" : "Zoom";
    this.tree.draw();
  }
}

function showSaved({ id, textContent }) {
  const page = new ReportPage("../index.html");
  if (id === "record") page.run.loadRecord(textContent);
  else page.run.load(parseJson(textContent));
  page.update();
  page.tree.view.focus();
}

function showLive(stream) {
  const page = new ReportPage("/");
  follow(stream, {
    onState: (state) => fill(page.connection, state),
    onBatch: ({ now_ms, records }) => {
      for (const record of records) page.run.apply(record);
      page.run.now = now_ms ?? page.run.now;
      if (records.length) return page.update();
      page.showSummary();
      page.tree.draw();
    },
  });
}

addEventListener("DOMContentLoaded", () => {
  if (document.body.dataset.stream) return showLive(document.body.dataset.stream);
  try {
    showSaved(document.querySelector("#report, #record"));
  } catch (error) {
    fill(document.body, notice("red", `This report is damaged and can't be shown. ${error}`));
  }
});
