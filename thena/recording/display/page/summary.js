// The top of a run's page: its totals, how it ended, and what the page lacks of it.

const placeOf = (node) =>
  node.kind === "chat" ? `${node.parent.name} › ${titleOf(node)}` : titleOf(node);

class Summary {
  title = element("div", {});
  figures = element("dl", {});
  banner = element("div", { role: "alert", hidden: "" });
  caveat = element("p", { class: "notice amber", role: "note", hidden: "" });

  constructor(run, goTo) {
    this.run = run;
    this.goTo = goTo;
    const summary = element("section", { class: "summary" }, this.title, this.figures);
    this.elements = [summary, this.banner, this.caveat];
  }

  /** `missing` is a path that the address names, and the run lacks. */
  explain(ending, missing) {
    const { report, root } = this.run;
    const fork = root?.data.forked_from;
    const caveats = [
      fork && `This run is a fork of ${fork}. Its totals leave out the steps that it inherited.`,
      report.notice,
      !report.cut &&
        this.run.isPartial &&
        "This page has only a part of this run. The rest was not recorded here.",
      this.run.isPartial && !fork && "The totals count the whole run.",
      report.content === false && "This report was written without content, so it holds no text.",
      missing && report.status !== "running" && root && `This run has no step at ${missing}.`,
    ];
    this.caveat.textContent = caveats.filter(Boolean).join(" ");
    this.caveat.hidden = !this.caveat.textContent;
    this.showEnding(ending);
    this.count();
    if (!root) return;
    const name = element("h1", { class: "clipped" }, root.name);
    const subtitle = [formatDate(report.started_at), oneLine(root.data.prompt)];
    fill(
      this.title,
      element("div", { class: "headline" }, name, statusTag(report.status)),
      element("p", { class: "muted clipped" }, marked(subtitle.filter(Boolean).join(" · "))),
    );
    document.title = `${root.name} · ${report.status} · thena`;
  }

  showEnding(ending) {
    this.banner.hidden = !ending;
    if (!ending) return;
    const { heading, reason, node } = ending;
    const step =
      node &&
      element(
        "button",
        { title: node.path, onclick: () => this.goTo(node) },
        element("span", { class: "clipped" }, marked(`At ${placeOf(node)}`)),
      );
    const words = element("p", {}, element("b", {}, heading), " ", marked(reason.slice(0, 600)));
    this.banner.className = `ending notice ${this.run.report.status === "failed" ? "red" : "amber"}`;
    fill(this.banner, words, step);
  }

  count() {
    const { report, root, spent } = this.run;
    if (!root) return;
    const usage = report.usage ?? spent;
    const tokens = (count) =>
      count ? formatTokens(count) + (usage.unmetered_calls ? "+" : "") : "";
    const unpriced = usage.unpriced_calls ?? root.unpriced;
    const figures = [
      ["Duration", formatDuration(this.run.durationOf(root))],
      ["Model calls", formatCount(usage.chat_calls)],
      ["Tool calls", formatCount(usage.tool_calls)],
      ["Tokens in", tokens(usage.input_tokens)],
      ["Tokens out", tokens(usage.output_tokens)],
      ["Cost", formatCost(usage.cost_usd, unpriced)],
    ];
    const shown = facts(figures, null, "figures");
    if (unpriced) shown.lastChild.title = `${plural(unpriced, "model call")} had no price.`;
    this.figures = renew(this.figures, shown);
  }
}
