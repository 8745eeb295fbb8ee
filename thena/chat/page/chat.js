// The page: the list of threads, and the open one. The address holds the open thread's id.
// A stream is only a preview. When it ends, the turn is drawn again from what the server stored.

const POLL_MS = 400;
const RETRY_MS = 1000;
const KEYS = [
  ["Enter", "Send"],
  ["Shift+Enter", "New line"],
  ["Esc", "Stop the run"],
  ["Ctrl+Shift+O", "New thread"],
];

const log = element("div", { class: "log", role: "log" });
const scroller = element("div", { class: "scroller" }, log);
const problem = element("p", { class: "notice red", role: "alert", hidden: "" });
const heading = element("h1", { class: "clipped" });
const total = element("span", { class: "number", title: "What this thread has spent" });
const threadList = element("nav", { "aria-label": "Threads", onkeydown: moveInList });
const sidebar = element("aside", {}, masthead(), button([icon("new"), "New thread"], newThread), threadList);
const menu = iconButton("Threads", "menu", () => showMenu(menu.ariaExpanded !== "true"));
const welcome = element(
  "div",
  { class: "welcome" },
  element("h2", {}, "Send a message to start"),
  element("p", { class: "muted" }, "You can attach pictures and documents."),
  element("dl", { class: "muted" }, KEYS.map(([keys, effect]) => [element("dt", {}, element("kbd", {}, keys)), element("dd", {}, effect)])),
);
const composer = makeComposer({
  onSend: (prompt) => run(thread, { prompt }),
  onStop: () => thread.stream?.abort(),
  onProblem: complain,
});

const threads = new Map(); // Those opened since the page loaded. One goes on streaming unseen.
let thread;
let followsTheEnd = true;

function complain(text) {
  if (problem.textContent !== text) fill(problem, text).hidden = !text;
}

function showMenu(shown) {
  menu.ariaExpanded = shown;
  const hadFocus = sidebar.contains(document.activeElement);
  document.body.classList.toggle("listing", shown);
  if (shown) sidebar.querySelector(":scope > button").focus();
  else if (hadFocus) menu.focus();
}

function newThread() {
  location.hash = newId();
}

async function openThread() {
  if (!/^#[\w-]{1,64}$/.test(location.hash)) history.replaceState(null, "", `#${newId()}`);
  const id = location.hash.slice(1);
  if (!threads.has(id)) threads.set(id, { id, turns: [], unfinished: [] });
  thread = threads.get(id);
  followsTheEnd = true;
  complain("");
  showMenu(false);
  composer.focus();
  draw();
  await refresh(thread);
}

function draw() {
  const { turns, live, isRead, refusal } = thread;
  const status = turns.at(-1)?.status;
  const nodes = [...turns.map((turn) => turn.node), live?.node].filter(Boolean);
  arrange(log, nodes.length || !isRead ? nodes : [welcome]);
  log.classList.toggle("streaming", Boolean(live));
  fill(total, spending(turns.map((turn) => turn.usage)));
  composer.become(live ? "streaming" : ["paused", "running"].includes(status) ? status : "ready");
  if (refusal) {
    thread.refusal = null;
    complain(refusal.text);
    if (refusal.prompt) composer.restore(refusal.prompt);
  }
}

/** Reads the turns that may have changed. Those that have not keep their nodes, and what was typed. */
async function refresh(own) {
  clearTimeout(own.timer);
  if (own.stream) return listThreads().catch(() => {});
  const start = Math.max(own.turns.length - 1, 0);
  const known = own.turns[start];
  const reading = (own.reading = getJson(`threads/${own.id}?after=${own.turns[start - 1]?.run_id ?? ""}`));
  try {
    const turns = await reading;
    if (own.stream || own.reading !== reading) return;
    const drawn = turns.map((turn, at) => {
      const json = JSON.stringify(turn);
      if (known?.json === json) return known;
      const unfinished = at === turns.length - 1 ? own.unfinished : [];
      return { ...turn, json, node: savedTurn(turn, unfinished, (decided) => run(own, { decided })) };
    });
    Object.assign(own, { turns: [...own.turns.slice(0, start), ...drawn], live: null, isRead: true });
    if (own.turns.at(-1)?.status === "running") own.timer = setTimeout(refresh, POLL_MS, own);
    else own.unfinished = [];
    if (problem.textContent === UNREACHABLE) complain("");
    draw();
    if (own === thread && own.turns.at(-1) !== known && composer.isIdle()) focusDecision(log);
    await listThreads();
  } catch (error) {
    if (own.stream || own.reading !== reading) return;
    if (error.message === UNREACHABLE) own.timer = setTimeout(refresh, RETRY_MS, own);
    else own.live = null;
    draw();
    if (own === thread) complain(error.message);
    if (error.message !== UNREACHABLE) await listThreads().catch(() => {});
  }
}

async function listThreads() {
  const { name, threads: listed } = await getJson("threads");
  fill(heading, (document.title = name));
  const row = ({ id, title, status, updated_at }) =>
    element(
      "a",
      { href: `#${id}`, title, "aria-current": id === thread.id ? "page" : null, onclick: () => showMenu(false) },
      element("span", { class: "clipped" }, title),
      element("small", { class: "muted" }, formatDate(updated_at), status !== "done" && statusTag(status)),
    );
  const shown = new Map([...threadList.children].map((link) => [link.href, link]));
  const kept = (made) => (made.isEqualNode(shown.get(made.href) ?? null) ? shown.get(made.href) : made);
  const [rows, focused] = [listed.map(row).map(kept), threadList.querySelector(":focus")];
  arrange(threadList, rows);
  rows.find((link) => link.href === focused?.href)?.focus();
}

function moveInList(event) {
  const next = { ArrowDown: event.target.nextSibling, ArrowUp: event.target.previousSibling }[event.key];
  if (!next) return;
  event.preventDefault();
  next.focus();
}

/** Sends a `prompt`, or what was `decided`, and follows the run to its end. */
async function run(own, input) {
  const live = liveTurn(input.prompt);
  let hasStarted = false;
  Object.assign(own, { live, stream: new AbortController() });
  followsTheEnd = true;
  complain("");
  draw();
  composer.focus();
  try {
    await stream(own.id, input, own.stream.signal, (event) => {
      if (!hasStarted) refresh(own);
      hasStarted = true;
      live.apply(event);
    });
  } catch (error) {
    // A run that has started is stored, and its turn will tell how it ended.
    const text = own.stream.signal.aborted ? "" : error.message;
    if (!hasStarted) Object.assign(own, { live: null, refusal: { text, prompt: input.prompt } });
  }
  Object.assign(own, { stream: null, unfinished: live.texts() });
  await refresh(own);
}

document.body.append(
  sidebar,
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

addEventListener("keydown", (event) => {
  if (event.isComposing) return;
  if (event.key === "Escape") {
    if (menu.ariaExpanded === "true") showMenu(false);
    else thread.stream?.abort();
  } else if (event.code === "KeyO" && event.shiftKey && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    newThread();
  }
});
// Leaving the page would stop its runs.
addEventListener("beforeunload", (event) => {
  if ([...threads.values()].some((own) => own.stream)) event.preventDefault();
});
addEventListener("focus", () => refresh(thread)); // Another tab may have added to it.
addEventListener("hashchange", openThread);
openThread();
