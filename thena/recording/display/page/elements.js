// The parts that both pages are built from. Nothing here or elsewhere parses text as markup.

/** An element. Strings among the children become text nodes, and false or null is left out. */
function element(tag, attributes, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) made[name] = value;
    else if (name === "style")
      made.style.cssText = value; // The CSP refuses the attribute.
    else if (value != null) made.setAttribute(name, value);
  }
  return fill(made, children);
}

function fill(parent, ...children) {
  const fragment = new DocumentFragment();
  for (const child of children.flat(Infinity)) if (child || child === 0) fragment.append(child);
  parent.replaceChildren(fragment);
  return parent;
}

/** Makes `rows` the children of `parent`, without touching those that are there already. */
function arrange(parent, rows) {
  const kept = new Set(rows);
  for (const child of [...parent.children]) if (!kept.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const row of rows) {
    if (row === next) next = next.nextElementSibling;
    else parent.insertBefore(row, next);
  }
}

/** Puts `fresh` in the place of `shown`, unless they read the same. Returns the one that stays. */
function renew(shown, fresh) {
  if (shown.isEqualNode(fresh)) return shown;
  shown.replaceWith(fresh);
  return fresh;
}

const ICONS = {
  brand: "M2.5 3.5h6M5.5 8h8M7.5 12.5h4",
  workflow: "M2.5 2.5h4v4h-4zM9.5 9.5h4v4h-4zM4.5 6.5v3a2 2 0 0 0 2 2h3",
  loop: "M13.3 9.5a5.5 5.5 0 1 1-1.2-5.2L13.5 6M13.5 2.5V6H10",
  parallel: "M2 5h11M2 11h11M11 3l2.5 2L11 7M11 9l2.5 2-2.5 2",
  branch: "M8 14V9L3 3M8 9l5-6M3 6V3h3M13 6V3h-3",
  each: "M6 4h8M6 8h8M6 12h8M2.5 4h.01M2.5 8h.01M2.5 12h.01",
  function: "M12 2.5c-2.5-.5-3.3.5-3.7 3l-.9 5c-.4 2.5-1.2 3.5-3.4 3M5 7h6",
  agent: "M8 1.5l1.8 4.7L14.5 8 9.8 9.8 8 14.5 6.2 9.8 1.5 8l4.7-1.8z",
  chat: "M2.5 14V4.5a2 2 0 0 1 2-2h7a2 2 0 0 1 2 2v5a2 2 0 0 1-2 2H5z",
  tool: "M9 1.5L3 9h4.5L7 14.5 13 7H8.5z",
  chevron: "M6 3l5 5-5 5",
  theme: "M8 2a6 6 0 1 0 6 6 4.2 4.2 0 0 1-6-6z",
};

function icon(name) {
  const [svg, path] = ["svg", "path"].map((tag) =>
    document.createElementNS("http://www.w3.org/2000/svg", tag),
  );
  svg.setAttribute("viewBox", "0 0 16 16");
  svg.setAttribute("aria-hidden", "true");
  path.setAttribute("d", ICONS[name] ?? ICONS.function);
  return fill(svg, path);
}

const STATUS_TONES = {
  ok: "green",
  done: "green",
  running: "blue",
  error: "red",
  failed: "red",
  unreadable: "red",
  cancelled: "grey",
  stopped: "grey",
  unrecorded: "grey",
};

const tag = (tone, text) => element("span", { class: `tag ${tone}` }, text);
const statusTag = (status) => tag(STATUS_TONES[status] ?? "amber", String(status));
const notice = (tone, text) => element("p", { class: `notice ${tone}`, role: "status" }, text);
const number = (text, classes = "") => element("span", { class: `number ${classes}` }, text);

function masthead(...children) {
  const brand = element("span", { class: "brand" }, icon("brand"), "thena");
  const theme = element(
    "button",
    { "aria-label": "Switch theme", onclick: switchTheme },
    icon("theme"),
  );
  return element("header", { class: "masthead" }, brand, children, theme);
}

/** What finds `text` in any case, or null if there is nothing to find. */
function patternOf(text) {
  const literal = text.trim().replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  return literal ? new RegExp(`(${literal})`, "iu") : null;
}

/** A search field that "/" moves to. `onSearch` gets a pattern, or null when the field is empty. */
function searchField(label, onSearch) {
  const field = element("input", {
    type: "search",
    placeholder: `${label}  /`,
    "aria-label": label,
  });
  field.oninput = () => onSearch(patternOf(field.value));
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target === field) return;
    event.preventDefault();
    field.select();
  });
  return field;
}

/** JSON, in which a whole number too long for a float keeps its digits where the browser can. */
function parseJson(text) {
  if (!JSON.rawJSON || !/[:,[]\s*-?\d{16}/.test(text)) return JSON.parse(text);
  const keepDigits = (_, value, { source }) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) ? JSON.rawJSON(source) : value;
  return JSON.parse(text, keepDigits);
}

/** Hands each batch from the viewer's stream to `onBatch`, and its state to `onState`. */
function follow(url, { onOpen, onBatch, onState }) {
  let source;
  function connect() {
    source?.close();
    // A browser gives one server six connections, so a hidden tab hands its own back.
    if (document.hidden) return;
    source = new EventSource(url);
    source.onopen = () => {
      onOpen?.();
      onState(tag("green", "live"));
    };
    source.onmessage = (event) => onBatch(parseJson(event.data));
    source.onerror = () => onState(tag("grey", "disconnected"));
  }
  document.addEventListener("visibilitychange", connect);
  connect();
}

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const DATE = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

const formatCount = (count) => count.toLocaleString("en");
const formatTokens = (count) => (count ? COMPACT.format(count) : "");
const formatDate = (text) => (Date.parse(text) ? DATE.format(new Date(text)) : "");
const plural = (count, noun) => `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;

/** A cost is a lower bound if any reply had no price. */
function formatCost(usd, unpricedCalls) {
  if (!usd) return unpricedCalls ? "no price" : "";
  const digits = usd < 0.1 ? { maximumSignificantDigits: 2 } : {};
  const amount = usd.toLocaleString("en", { style: "currency", currency: "USD", ...digits });
  return unpricedCalls ? `≥\u00a0${amount}` : amount;
}

function formatDuration(ms) {
  if (ms == null) return "";
  if (ms < 999.5) return `${ms < 10 ? Number(ms.toFixed(2)) : Math.round(ms)} ms`;
  if (ms < 59_950) return `${Number((ms / 1000).toPrecision(3))} s`;
  const seconds = Math.round(ms / 1000);
  const minutes = Math.floor(seconds / 60);
  return minutes < 60
    ? `${minutes}m ${seconds % 60}s`
    : `${Math.floor(minutes / 60)}h ${minutes % 60}m`;
}
