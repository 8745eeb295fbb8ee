// The panel of the selected step. On a phone it is a sheet that is raised over the tree.

class Pane {
  view = element("aside", { class: "detail panel", tabindex: 0, "aria-label": "The selected step" });
  elements = [element("div", { class: "scrim", onclick: () => this.lower() }), this.view];
  stepper = element("button", {
    class: "stepper",
    title: "Go to the next match",
    onclick: () => this.nextMatch() || this.goToMatch(0),
  });

  constructor(run) {
    this.run = run;
    addEventListener("keydown", ({ key }) => {
      if (key === "Escape" && !document.querySelector("dialog")) this.lower();
    });
  }

  get isRaised() {
    return this.view.classList.contains("raised");
  }

  lower() {
    this.view.classList.remove("raised");
  }

  show(node, pattern, raise) {
    [this.node, this.pattern] = [node, pattern];
    if (raise) this.view.classList.add("raised");
    this.draw();
    this.view.scrollTop = 0;
    this.goToMatch(0);
  }

  /** Follows a live run. What is unchanged stays, and with it a selection or an open fold. */
  refresh() {
    if (!this.node) return;
    if (this.drawn.some((part, index) => part !== this.state()[index])) this.draw();
    else this.detail.refresh(this.node);
  }

  state() {
    const { status, earlier_tries, flight, number } = this.node;
    return [status, earlier_tries.length, flight?.request, number];
  }

  draw() {
    const { node, pattern } = this;
    const title = element(
      "div",
      { class: `headline ${toneOf(node)}` },
      icon(node.kind),
      element("h2", { class: "clipped" }, marked(titleOf(node), pattern)),
      node.name !== node.kind && element("span", { class: "muted" }, marked(node.kind, pattern)),
      nodeTags(node),
    );
    const close = element("button", { class: "close", onclick: () => this.lower() }, "Close");
    const about = element("div", {}, title, element("p", { class: "path" }, marked(node.path)));
    [this.detail, this.drawn] = [new Detail(this.run, pattern), this.state()];
    fill(this.view, element("header", {}, about, this.stepper, close), this.detail.of(node));
    this.unfoldMatches();
    this.countMatches(-1);
  }

  /** Opens each fold that holds a match, but a near copy of the request only if no other does. */
  unfoldMatches() {
    const marks = [...this.view.querySelectorAll("mark")];
    const own = marks.filter((mark) => !mark.closest(".copy"));
    for (const mark of own.length ? own : marks)
      for (let above = mark; (above = above.parentElement.closest("details")); ) above.open = true;
  }

  countMatches(current) {
    const marks = [...this.view.querySelectorAll("mark:not(.copy:not([open]) *)")];
    this.current = current;
    this.stepper.hidden = !marks.length;
    this.stepper.textContent = `${Math.max(current + 1, 1)} of ${formatCount(marks.length)}`;
    return marks;
  }

  goToMatch(index) {
    const mark = this.countMatches(index)[index];
    this.view.querySelector("mark.current")?.classList.remove("current");
    mark?.classList.add("current");
    mark?.scrollIntoView({ block: "center" });
    return Boolean(mark);
  }

  /** Whether this step had a further match to show. */
  nextMatch() {
    const isLast = this.countMatches(this.current).length <= this.current + 1;
    return this.view.offsetWidth > 0 && !isLast && this.goToMatch(this.current + 1);
  }
}
