// The page: the list of threads, and the open one. The address holds the open thread's id.
// A stream is only a preview. When it ends, the turn is drawn again from what the server stored.

const POLL_MS = 500;

const log = element("div", { class: "log", role: "log" });
const scroller = element("div", { class: "scroller" }, log);
const problem = element("p", { class: "notice red", role: "alert", hidden: "" });
const heading = element("h1", { class: "clipped" });
const total = element("span", { class: "number", title: "What this thread has spent" });
const threadList = element("nav", { "aria-label": "Threads" });
const menu = button("Threads", () => showMenu(menu.ariaExpanded !== "true"), "menu");
const composer = makeComposer({
  onSend: (prompt) => run(thread, { prompt }),
  onStop: () => thread.stream?.abort(),
  onProblem: complain,
});

const threads = new Map(); // Those opened since the page loaded. One goes on streaming unseen.
let thread;
let followsTheEnd = true;

function complain(text) {
  fill(problem, text).hidden = !text;
}

function showMenu(shown) {
  menu.ariaExpanded = shown;
  document.body.classList.toggle("listing", shown);
}

function newThread() {
  location.hash = newId();
}

async function openThread() {
  if (!/^#[\w-]{1,64}$/.test(location.hash)) history.replaceState(null, "", `#${newId()}`);
  const id = location.hash.slice(1);
  if (!threads.has(id)) threads.set(id, { id, turns: [] });
  thread = threads.get(id);
  followsTheEnd = true;
  complain("");
  showMenu(false);
  draw();
  composer.focus();
  await refresh(thread);
}

function draw() {
  const { turns, live } = thread;
  const status = turns.at(-1)?.status;
  const nodes = [...turns.map((turn) => turn.node), live?.node].filter(Boolean);
  arrange(log, nodes.length ? nodes : [element("p", { class: "empty" }, "Send a message to start.")]);
  log.classList.toggle("streaming", Boolean(live));
  fill(total, turns.length > 0 && spending(turns.map((turn) => turn.usage)));
  composer.become(live ? "streaming" : ["paused", "running"].includes(status) ? status : "ready");
}

/** Reads the turns that may have changed. Those that have not keep their nodes, and what was typed. */
async function refresh(own) {
  if (own.stream) return;
  const start = Math.max(own.turns.length - 1, 0);
  const reading = (own.reading = getJson(`threads/${own.id}?after=${own.turns[start - 1]?.run_id ?? ""}`));
  try {
    const turns = await reading;
    if (own.stream || own.reading !== reading) return;
    const drawn = turns.map((turn, at) => {
      const [known, json] = [own.turns[start + at], JSON.stringify(turn)];
      if (known?.json === json) return known;
      return { ...turn, json, node: savedTurn(turn, (decided) => run(own, { decided })) };
    });
    own.turns = [...own.turns.slice(0, start), ...drawn];
    if (own.turns.at(-1)?.status === "running") setTimeout(refresh, POLL_MS, own);
    own.live = null;
    draw();
    await listThreads();
  } catch (error) {
    if (!own.stream) own.live = null;
    draw();
    complain(error.message);
  }
}

async function listThreads() {
  const { name, threads: listed } = await getJson("threads");
  fill(heading, (document.title = name));
  const row = ({ id, title, status, updated_at }) =>
    element(
      "a",
      { href: `#${id}`, "aria-current": id === thread.id ? "page" : null, onclick: () => showMenu(false) },
      element("span", { class: "clipped" }, title),
      element("small", { class: "muted" }, formatDate(updated_at), status !== "done" && statusTag(status)),
    );
  const rows = listed.map(row);
  const kept = (made) => [...threadList.children].find((shown) => shown.isEqualNode(made)) ?? made;
  arrange(threadList, rows.map(kept));
}

/** Sends a `prompt`, or what was `decided`, and follows the run to its end. */
async function run(own, input) {
  const before = own.turns.at(-1);
  let failure = "";
  own.stream = new AbortController();
  own.live = liveTurn(input.prompt);
  followsTheEnd = true;
  complain("");
  draw();
  composer.focus();
  try {
    await stream(own.id, input, own.stream.signal, own.live.apply);
  } catch (error) {
    if (!own.stream.signal.aborted) failure = error.message;
  }
  own.stream = null;
  await refresh(own);
  if (own !== thread) return;
  const last = own.turns.at(-1);
  if (input.prompt && last?.run_id === before?.run_id) composer.restore(input.prompt);
  if (failure && last === before) complain(failure); // Or else the turn tells how it ended.
}

document.body.append(
  element("aside", {}, masthead(), button("New thread", newThread), threadList),
  element(
    "main",
    {},
    element("header", { class: "toolbar" }, menu, heading, total),
    scroller,
    element("div", { class: "dock" }, problem, composer.node),
  ),
);

let lastTop = 0;
scroller.onscroll = () => {
  const { scrollHeight, scrollTop, clientHeight } = scroller;
  followsTheEnd = scrollHeight - scrollTop - clientHeight < 8 || (followsTheEnd && scrollTop >= lastTop);
  lastTop = scrollTop;
};
const follower = new ResizeObserver(() => followsTheEnd && (scroller.scrollTop = scroller.scrollHeight));
follower.observe(log);
follower.observe(scroller);

addEventListener("keydown", ({ key, isComposing }) => {
  if (key !== "Escape" || isComposing) return;
  if (menu.ariaExpanded === "true") showMenu(false);
  else thread.stream?.abort();
});
addEventListener("hashchange", openThread);
openThread();
