// The page of one run, saved or live.

class ReportPage {
  run = new Run();
  tree = new Tree(this.run, (node, how) => this.onSelect(node, how));
  pane = new Pane(this.run);
  summary = new Summary(this.run, (node) => this.tree.select(node, { raise: true }));
  pattern = null;
  failures = [];
  /** The path that the address names, until its node is there. */
  wanted = addressed().get("path");
  /** Until the reader takes over, the page goes to what matters most at the moment. */
  leads = true;

  runId = element("span", { class: "clipped" });
  connection = element("span", {});
  found = element("span", { class: "number", role: "status" });
  nextFailure = element("button", {
    title: "Go to the next failure",
    onclick: () => this.tree.selectNext(this.failures),
  });
  zoom = element(
    "button",
    { class: "zoom", title: "Fit the timeline to the step", onclick: () => this.switchZoom() },
    "Zoom",
  );

  constructor(indexAddress) {
    const field = searchField("Search", (pattern) => this.searchFor(pattern));
    field.onkeydown = ({ key }) => {
      if (key === "Enter" && this.tree.search && !this.pane.nextMatch())
        this.tree.selectNext([...this.tree.search.found.keys()]);
      if (key === "ArrowDown") this.tree.view.focus();
    };
    for (const type of ["pointerdown", "wheel", "keydown"])
      addEventListener(type, () => (this.leads = false), { passive: true });
    addEventListener("hashchange", () => {
      this.wanted = addressed().get("path");
      this.update();
    });
    const fold = element(
      "button",
      { title: "Fold or unfold every step", onclick: () => this.foldAll() },
      "Fold",
    );
    const tools = [field, this.found, this.nextFailure, fold, this.zoom];
    const toolbar = element("div", { class: "toolbar" }, tools);
    const outline = element("section", { class: "outline panel" }, toolbar, this.tree.elements);
    const index = element("a", { href: indexAddress }, "runs");
    document.body.prepend(
      masthead(["/", index, "/", this.runId, this.connection]),
      ...this.summary.elements,
      element("main", {}, outline, this.pane.elements),
    );
  }

  /** Draws the run as it now stands. */
  update() {
    const { run, tree } = this;
    run.settle();
    this.failures = run.failures();
    fill(this.nextFailure, tag("red", formatCount(this.failures.length)), "failed");
    this.nextFailure.hidden = !this.failures.length;
    this.filter();
    const [named, ending] = [run.nodes.get(this.wanted), endingOf(run)];
    this.summary.explain(ending, !named && this.wanted);
    this.runId.textContent = run.report.run_id ?? "";
    if (!run.root) return;
    // A live page keeps its selection through a new connection, which makes every node anew.
    const kept = run.nodes.get(tree.selected?.path);
    const next = kept && !this.leads ? kept : (ending?.node ?? this.inFlight(kept) ?? run.root);
    if (named) tree.select(named, { raise: true });
    else if (next !== tree.selected) tree.select(next, { chosen: false });
    this.tick();
  }

  /** Draws what changes while no step starts or ends. */
  tick() {
    this.summary.count();
    this.tree.draw();
    this.pane.refresh();
  }

  /** The model call to watch: `shown` until it ends, and then the newest. */
  inFlight(shown) {
    if (this.run.report.status !== "running") return;
    return shown?.kind === "chat" && shown.status === "running" ? shown : this.run.chats.at(-1);
  }

  onSelect(node, { raise = false, chosen = true }) {
    this.pane.show(node, this.pattern, raise);
    if (!chosen) return;
    [this.leads, this.wanted] = [false, null];
    setAddress({ path: node.path });
  }

  filter() {
    this.tree.filter(this.pattern);
    const found = this.tree.search?.found;
    this.found.textContent = found ? `${formatCount(found.size)} found` : "";
  }

  searchFor(pattern) {
    this.pattern = pattern;
    this.filter();
    const shown = this.tree.search?.found.keys().next().value ?? this.tree.selected;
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
  if (!page.pane.isRaised) page.tree.view.focus();
}

function showLive(stream) {
  const page = new ReportPage("/");
  follow(stream, {
    onState: (state) => fill(page.connection, state),
    onBatch: (batch) => {
      page.run.catchUp(batch);
      if (batch.records.length) page.update();
      else page.tick();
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
