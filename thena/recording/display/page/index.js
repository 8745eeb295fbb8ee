// The list of runs: from the lines at the end of the page, or from the viewer's stream.

const PAGE_LENGTH = 200;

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

function runRow(run) {
  const about = element(
    "div",
    {},
    element(
      "div",
      { class: "clipped" },
      element("b", {}, run.name),
      element("code", {}, run.run_id),
    ),
    element("p", { class: "clipped muted" }, run.text),
  );
  return element(
    run.status === "unreadable" ? "div" : "a",
    { class: "run", href: run.href },
    statusTag(run.status),
    about,
    number(formatDate(run.started_at)),
    number(formatDuration(run.duration_ms)),
    number(run.chat_calls),
    number(formatTokens(run.tokens)),
    number(formatCost(run.cost_usd, run.unpriced_calls)),
  );
}

function showIndex() {
  const runs = new Map(); // A later entry replaces an earlier one of the same run.
  let pattern = null;
  let limit = PAGE_LENGTH;

  const state = element("span", {});
  const count = element("span", { class: "number", role: "status" });
  const list = element("div", {});
  const more = element("button", { class: "more" }, "Show more");
  const search = searchField("Search runs", (next) => {
    [pattern, limit] = [next, PAGE_LENGTH];
    draw();
  });
  more.onclick = () => {
    limit += PAGE_LENGTH;
    draw();
  };

  function draw() {
    const matches = (run) =>
      !pattern || pattern.test(`${run.status} ${run.name} ${run.run_id} ${run.text}`);
    const shown = [...runs.values()]
      .filter(matches)
      .reverse()
      .sort((a, b) => b.time - a.time);
    const nothing = element(
      "p",
      { class: "empty" },
      runs.size ? "No run matches." : "No runs yet.",
    );
    // An unchanged run keeps its row, and with it the focus and a click in progress.
    const rows = shown.slice(0, limit).map((run) => (run.row ??= runRow(run)));
    arrange(list, rows.length ? rows : [nothing]);
    count.textContent = plural(shown.length, "run");
    more.hidden = shown.length <= limit;
  }

  function add(entries) {
    for (const run of entries) {
      runs.delete(run.run_id);
      if (!run.dropped) runs.set(run.run_id, { ...run, time: Date.parse(run.started_at) || 0 });
    }
    draw();
  }

  const columns = ["Started", "Duration", "Chats", "Tokens", "Cost"].map((name) => number(name));
  const panel = element(
    "main",
    { class: "panel" },
    element("div", { class: "toolbar" }, search, count),
    element(
      "div",
      { class: "column-names" },
      element("span", {}, "Status"),
      element("span", {}, "Run"),
      columns,
    ),
    list,
    more,
  );
  document.body.prepend(masthead(state), element("h1", {}, "Runs"), panel);
  add(savedRuns());

  if (document.body.dataset.stream) {
    follow(document.body.dataset.stream, {
      onOpen: () => {
        runs.clear();
        draw();
      },
      onBatch: add,
      onState: (next) => fill(state, next),
    });
  }
}

addEventListener("DOMContentLoaded", showIndex);
