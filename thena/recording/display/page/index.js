// The list of runs: from the lines at the end of the page, or from the viewer's stream.

const PAGE_LENGTH = 200;

/** By the name in the address: a label, and what comes first. */
const ORDERS = {
  newest: ["Newest", (run) => run.time],
  oldest: ["Oldest", (run) => -run.time],
  cost: ["Costliest", (run) => run.cost_usd],
  duration: ["Slowest", (run) => run.duration_ms],
  tokens: ["Most tokens", (run) => run.tokens],
  calls: ["Most model calls", (run) => run.chat_calls],
};
const COLUMNS = {
  newest: "Started",
  duration: "Duration",
  calls: "Calls",
  tokens: "Tokens",
  cost: "Cost",
};

/** The runs that index.py wrote. A line that was cut short or damaged is passed over. */
function savedRuns() {
  const lines = document.getElementById("runs")?.textContent ?? "";
  return [...lines.matchAll(/^<a href="([^"\n]*)" data-run='([^'\n]*)'>/gm)].flatMap(
    ([, href, json]) => {
      try {
        return [{ ...JSON.parse(json), href }];
      } catch {
        return [];
      }
    },
  );
}

/** A run's row. One that it had is filled anew, which keeps the focus and a click in progress. */
function runRow(run, row) {
  const name = [element("b", {}, run.name), element("code", {}, run.run_id)];
  const about = element(
    "div",
    {},
    element("div", { class: "clipped" }, name),
    element("p", { class: "clipped muted" }, run.text),
    run.error && element("p", { class: "clipped error", title: run.error }, run.error),
  );
  const made = element(
    run.status === "unreadable" ? "div" : "a",
    { class: "run", href: run.href },
    statusTag(run.status),
    about,
    number(formatDate(run.started_at)),
    number(formatDuration(run.duration_ms)),
    number(run.chat_calls, "calls"),
    number(formatTokens(run.tokens), "tokens"),
    number(formatCost(run.cost_usd, run.unpriced_calls)),
  );
  if (!row) return made;
  [...made.children].forEach((cell, index) => renew(row.children[index], cell));
  return row;
}

class IndexPage {
  /** A later entry replaces an earlier one of the same run. */
  runs = new Map();
  rows = new Map();
  /** Where the reader had scrolled to, until there are rows to scroll. */
  scrolled = Number(recall("sessionStorage", `scroll ${location.pathname}`));

  connection = element("span", {});
  count = element("span", { class: "number", role: "status" });
  list = element("div", {});
  field = searchField("Search runs", () => this.choose({ q: this.field.value }));
  status = element("select", {
    "aria-label": "Status",
    onchange: () => this.choose({ status: this.status.value }),
  });
  order = element(
    "select",
    { "aria-label": "Sort by", onchange: () => this.choose({ sort: this.order.value }) },
    Object.entries(ORDERS).map(([value, [label]]) => element("option", { value }, label)),
  );
  more = element(
    "button",
    { class: "more", onclick: () => this.choose({ shown: this.limit + PAGE_LENGTH }) },
    "Show more",
  );
  columns = Object.entries(COLUMNS).map(([sort, name]) => {
    const next = () => (sort === "newest" && this.order.value === sort ? "oldest" : sort);
    const onclick = () => this.choose({ sort: next() });
    return element("button", { class: "number", value: sort, onclick }, name);
  });

  constructor() {
    const names = [element("span", {}, "Status"), element("span", {}, "Run"), this.columns];
    const panel = element(
      "main",
      { class: "panel" },
      element("div", { class: "toolbar" }, this.field, this.status, this.order, this.count),
      element("div", { class: "column-names" }, names),
      this.list,
      this.more,
    );
    document.body.prepend(masthead(this.connection), element("h1", {}, "Runs"), panel);
    // The link back from a run has no choices in its address, so the tab remembers them too.
    const remembered = new URLSearchParams(recall("sessionStorage", location.pathname) ?? "");
    const isSame = !addressed().size || String(addressed()) === String(remembered);
    if (!isSame) this.scrolled = 0;
    this.adopt(isSame ? remembered : addressed());
    addEventListener("hashchange", () => {
      this.adopt(addressed());
      this.draw();
    });
    history.scrollRestoration = "manual";
    addEventListener("pagehide", () =>
      remember("sessionStorage", `scroll ${location.pathname}`, scrollY),
    );
  }

  get limit() {
    return Math.max(Number(this.choices.shown) || 0, PAGE_LENGTH);
  }

  adopt(choices) {
    const given = [...new URLSearchParams(choices)].filter(([, value]) => value);
    this.choices = Object.fromEntries(given);
    this.field.value = this.choices.q ?? "";
    this.order.value = Object.hasOwn(ORDERS, this.choices.sort) ? this.choices.sort : "newest";
    remember("sessionStorage", location.pathname, new URLSearchParams(given));
    setAddress(this.choices);
  }

  choose(changes) {
    this.adopt({ ...this.choices, shown: "", ...changes });
    this.draw();
  }

  add(entries) {
    for (const run of entries) {
      const row = this.rows.get(run.run_id);
      this.runs.delete(run.run_id);
      if (run.dropped) this.rows.delete(run.run_id);
      else this.runs.set(run.run_id, { ...run, time: Date.parse(run.started_at) || 0 });
      if (row && !run.dropped) runRow(run, row);
    }
    this.draw();
    if (!this.scrolled || !this.runs.size) return;
    scrollTo(0, this.scrolled);
    this.scrolled = 0;
  }

  draw() {
    const { q = "", status } = this.choices;
    const [pattern, [, rank]] = [patternOf(q), ORDERS[this.order.value]];
    const words = (run) => [run.status, run.name, run.run_id, run.text, run.error].join(" ");
    const found = [...this.runs.values()].filter((run) => !pattern || pattern.test(words(run)));
    const shown = found
      .filter((run) => !status || run.status === status)
      .reverse()
      .sort((a, b) => (rank(b) ?? 0) - (rank(a) ?? 0) || b.time - a.time);
    const rows = shown.slice(0, this.limit).map((run) => {
      if (!this.rows.has(run.run_id)) this.rows.set(run.run_id, runRow(run));
      return this.rows.get(run.run_id);
    });
    const nothing = this.runs.size ? "No run matches." : "No runs yet.";
    arrange(this.list, rows.length ? rows : [element("p", { class: "empty" }, nothing)]);
    this.count.textContent = plural(shown.length, "run");
    this.more.hidden = shown.length <= this.limit;
    for (const column of this.columns)
      column.ariaPressed = column.value === this.order.value.replace("oldest", "newest");
    this.offerStatuses(status ?? "");
  }

  offerStatuses(chosen) {
    const known = new Set([chosen, ...[...this.runs.values()].map((run) => run.status)]);
    const statuses = ["", ...[...known].filter(Boolean).sort()];
    // Filling the list again would close it under the reader's hand.
    if (String(statuses) !== String([...this.status.options].map(({ value }) => value))) {
      const option = (value) => element("option", { value }, value || "Any status");
      fill(this.status, statuses.map(option));
    }
    if (this.status.value !== chosen) this.status.value = chosen;
  }
}

addEventListener("DOMContentLoaded", () => {
  const page = new IndexPage();
  page.add(savedRuns());
  if (!document.body.dataset.stream) return;
  follow(document.body.dataset.stream, {
    // The rows stay until the new list is here, or the page would lose its place.
    onOpen: () => {
      page.runs.clear();
      setTimeout(() => page.draw(), 1000);
    },
    onBatch: (entries) => page.add(entries),
    onState: (state) => fill(page.connection, state),
  });
});
