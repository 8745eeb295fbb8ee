// Everything that was recorded of one node.

const SHOWN_CHARACTERS = 3000;
const SHOWN_MESSAGES = 12;
const PICTURE_TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const ROLE_TONES = { system: "grey", user: "violet", assistant: "blue", tool: "green" };

/** The keys of a node's data that always get a block of their own, in order. */
const BLOCKS = ["prompt", "arguments", "result", "output"];

/** Values that go without saying. */
const USUAL = {
  attempts: 1,
  cached_tokens: 0,
  cache_write_tokens: 0,
  unmetered_calls: 0,
  unpriced_calls: 0,
  is_error: false,
};

// Characters that would be invisible, or would reorder the text around them.
const UNSEEN = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

const asText = (value, indent = 2) =>
  typeof value === "string" ? value : JSON.stringify(value, null, indent);
const escapeOf = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;

/** `text` as nodes, with what matches `pattern` highlighted. */
function marked(text, pattern) {
  const visible = (part) => part.replace(UNSEEN, escapeOf);
  const parts = pattern ? text.split(pattern) : [text];
  return parts.map((part, index) =>
    index % 2 ? element("mark", {}, visible(part)) : visible(part),
  );
}

function facts(pairs, classes = "facts") {
  const known = pairs.filter(([, value]) => value != null && value !== "");
  const fact = ([name, value]) =>
    element("div", {}, element("dt", {}, name), element("dd", {}, marked(String(value))));
  return element("dl", { class: classes }, known.map(fact));
}

/** The fields of a node that no other part of its details shows. */
function otherFields(node, own) {
  const spent = { tokens: node.tokens || null, cost_usd: node.cost || null };
  const fields = {
    workflow: { ...(own.usage ?? spent), ...own, usage: null },
    chat: { ...own, raw: null, model: own.model === node.name ? null : own.model },
  }[node.kind] ?? { ...spent, ...own };
  if (fields.cost_usd)
    fields.cost_usd = formatCost(fields.cost_usd, fields.unpriced_calls ?? node.unpriced);
  return Object.entries(fields).filter(
    ([key, value]) => value != null && value !== USUAL[key] && !BLOCKS.includes(key),
  );
}

function asFact([key, value]) {
  if (key === "cost_usd") return ["cost", value || ""];
  const isCount = key.endsWith("tokens") && typeof value === "number";
  return [key.replaceAll("_", " "), isCount ? formatCount(value) : value];
}

const section = (title, ...children) => element("section", {}, element("h3", {}, title), children);
const folded = (title, open, ...children) =>
  element("details", { open: open ? "" : null }, element("summary", {}, title), children);

/** Saves base64 `data` under a type that no browser shows or runs. */
function save(name, data) {
  const characters = atob(data);
  const bytes = new Uint8Array(characters.length).map((_, index) => characters.charCodeAt(index));
  const href = URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" }));
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

class Detail {
  constructor(run, pattern) {
    this.run = run;
    this.pattern = pattern;
  }

  of(node) {
    const own = ownData(node);
    const others = otherFields(node, own);
    const isShort = ([, value]) => typeof value !== "object" && String(value).length <= 60;
    const timing = [
      ["started at", formatDuration(node.start_ms)],
      ["duration", node.status === "running" ? "" : formatDuration(node.duration_ms)],
    ];
    const block = (key, value) =>
      value != null && section(key, this.text(value, key === "result" ? "code" : undefined));
    const repeatsResult = node.kind === "tool" && node.error === own.result;
    return [
      node.error &&
        !repeatsResult &&
        element("div", { class: "notice red" }, this.text(node.error)),
      facts([...timing, ...others.filter(isShort).map(asFact)]),
      BLOCKS.map((key) => block(key, own[key])),
      others.map((field) => !isShort(field) && block(...field)),
      node.kind === "chat" && this.chat(node),
      node.earlier_tries.map(({ status, error, data }) =>
        folded(
          `Before a resume: ${status}`,
          Boolean(error),
          element("section", {}, this.oneTry({ ...(node.kind === "chat" && data), error })),
        ),
      ),
    ];
  }

  chat(node) {
    const { request, sent, raw, received, plugin_tries: tries = [] } = node.data;
    const [reply, unchanged] = [this.run.replyOf(node), this.run.report.messages[received]];
    const earlier = (title, parts) => folded(title, false, element("section", {}, parts));
    return [
      node.status === "running" && element("p", { class: "muted" }, "Waiting for the model."),
      reply && section("Received", this.message(reply)),
      raw != null && section("As the model wrote it", this.text(raw, "code")),
      unchanged && earlier("The reply before the plugins", this.message(unchanged)),
      request && section("Sent", this.request(sent ?? request)),
      sent &&
        request &&
        earlier("The request before the provider's settings", this.request(request)),
      tries.map((one, index) => earlier(`Try ${index + 1} of ${tries.length}`, this.oneTry(one))),
    ];
  }

  /** One of several model calls that the plugins made for a chat, or a try before a resume. */
  oneTry({ request, reply, error }) {
    const message = this.run.report.messages[reply];
    return [
      error && element("div", { class: "notice red" }, this.text(error)),
      message && section("Received", this.message(message)),
      request && section("Sent", this.request(request)),
    ];
  }

  request(request) {
    const tools = this.run.report.tools[request.tools] ?? [];
    const names = `${plural(tools.length, "tool")}: ${tools.map((tool) => tool.name).join(", ")}`;
    const sampling = Object.entries(request.sampling ?? {}).map(([key, value]) => [
      key,
      asText(value, 0),
    ]);
    return [
      this.messages(this.run.messagesOf(request)),
      tools.length > 0 && this.aside(names, tools),
      request.output_schema && this.aside("Output schema", request.output_schema),
      sampling.length > 0 && facts(sampling),
    ];
  }

  /** A long conversation shows its opening, its end and its matches, and the rest on request. */
  messages(messages) {
    const found = messages
      .filter((message) => this.matches(this.run.wordsOf(message)))
      .slice(-SHOWN_MESSAGES);
    const isShown = (message, index) =>
      index < 2 || index >= messages.length - SHOWN_MESSAGES || found.includes(message);
    const parts = [];
    messages.forEach((message, index) => {
      if (isShown(message, index)) parts.push(this.message(message));
      else if (Array.isArray(parts.at(-1))) parts.at(-1).push(message);
      else parts.push([message]);
    });
    return parts.map((part) => (Array.isArray(part) ? this.gap(part) : part));
  }

  gap(messages) {
    const onclick = ({ currentTarget }) =>
      currentTarget.replaceWith(
        fill(
          new DocumentFragment(),
          messages.map((message) => this.message(message)),
        ),
      );
    return element("button", { onclick }, `Show ${plural(messages.length, "more message")}`);
  }

  message(message) {
    const { role, content, reasoning, is_error } = message;
    const speaker = element(
      "span",
      { class: "muted clipped" },
      marked(message.name ?? message.agent ?? ""),
    );
    return element(
      "article",
      { class: `message ${is_error ? "red" : ROLE_TONES[role]}` },
      element(
        "header",
        { title: message.tool_call_id },
        element("b", {}, role),
        speaker,
        is_error && tag("red", "error"),
      ),
      reasoning && this.aside("Reasoning", reasoning),
      content && this.text(content, role === "tool" ? "code" : ""),
      !content &&
        !message.tool_calls &&
        !message.images &&
        !message.files &&
        element("i", { class: "muted" }, "No text."),
      message.images?.map((index) => this.image(this.run.report.images[index])),
      this.run.filesOf(message).map((file) => this.file(file)),
      message.tool_calls?.map((call) => this.call(call)),
    );
  }

  call(call) {
    const name = element("b", { class: "clipped" }, marked(call.name, this.pattern));
    const id = element("span", { class: "muted clipped" }, marked(call.id));
    return element(
      "div",
      { class: `call ${call.error ? "red" : "green"}` },
      element(
        "header",
        {},
        icon("tool"),
        name,
        id,
        call.source === "rescued" && tag("pink", "rescued"),
      ),
      this.text(asText(call.arguments, asText(call.arguments, 0).length > 60 ? 2 : 0), "code"),
      call.error && this.text(call.error),
    );
  }

  /** A picture that the report holds is shown. One on the web is named, and never fetched. */
  image({ url, media_type, data }) {
    if (!data || !PICTURE_TYPES.includes(media_type))
      return this.text(`Image: ${url ?? media_type}`, "code");
    return element("img", {
      src: `data:${media_type};base64,${data}`,
      alt: "An image in the message",
    });
  }

  /** A text document is shown as text, and any other can be saved. None is opened or fetched. */
  file({ name, media_type, url, text, data }) {
    const title = marked(`File: ${url ?? name} (${media_type})`, this.pattern);
    if (text != null) return folded(title, this.matches(text), this.text(text, "code"));
    const onclick = () => save(name, data);
    const button = data != null && element("button", { onclick }, "Download");
    return element("div", { class: "text code" }, title, button);
  }

  aside(title, value) {
    return folded(title, this.matches(value), this.text(value));
  }

  text(value, classes = typeof value === "string" ? "" : "code") {
    const whole = asText(value);
    const block = element("div", { class: `text ${classes}` });
    const showAll = () => fill(block, marked(whole, this.pattern));
    const start = whole.slice(0, SHOWN_CHARACTERS);
    if (start === whole || (this.matches(whole) && !this.matches(start))) return showAll();
    const more = element(
      "button",
      { onclick: showAll },
      `Show all ${plural(whole.length, "character")}`,
    );
    return fill(block, marked(start, this.pattern), more);
  }

  matches(value) {
    return Boolean(this.pattern) && occursIn(value, this.pattern);
  }
}
