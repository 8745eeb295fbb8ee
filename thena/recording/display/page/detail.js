// Everything that was recorded of one node.

const SHOWN_CHARACTERS = 3000;
const SHOWN_MESSAGES = 12;
/** Past this many in one text or conversation, the matches wait behind a button that counts them. */
const MOST_MATCHES = 300;
const PICTURE_TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const ROLE_TONES = { system: "grey", user: "violet", assistant: "blue", tool: "green" };

const withMatches = (count) => (count > 0 ? `, with ${formatCount(count)} more found` : "");
const section = (title, ...children) => element("section", {}, element("h3", {}, title), children);
const folded = (title, open, ...children) =>
  element("details", { open: open ? "" : null }, element("summary", {}, title), children);

class Detail {
  constructor(run, pattern) {
    this.run = run;
    this.pattern = pattern;
  }

  of(node) {
    const own = ownData(node);
    const others = otherFields(node, own).filter((field) => !isShort(field));
    [this.facts, this.draft] = [this.factsOf(node), this.draftOf(node)];
    return [
      node.status === "denied" && notice("amber", "Denied. The tool was not run."),
      node.status === "unrecorded" && notice("grey", "This page does not have this step's end."),
      node.error !== own.result && this.error(node.error),
      this.facts,
      this.blocks([...BLOCKS.map((key) => [key, own[key]]), ...others]),
      node.kind === "chat" && this.chat(node),
      node.earlier_tries.map(({ status, error, data }) =>
        folded(
          `Before a resume: ${status}`,
          Boolean(error),
          element(
            "section",
            {},
            this.oneTry({ ...(node.kind === "chat" && data), error }),
            this.blocks(["result", "output", "traceback"].map((key) => [key, data[key]])),
          ),
        ),
      ),
    ];
  }

  /** Brings up to date what changes while `node` runs. */
  refresh(node) {
    this.facts = renew(this.facts, this.factsOf(node));
    this.draft = renew(this.draft, this.draftOf(node));
  }

  factsOf(node) {
    const timing = [
      ["started at", formatDuration(node.start_ms)],
      ["duration", node.status === "running" ? "" : formatDuration(node.duration_ms)],
    ];
    const short = otherFields(node, ownData(node)).filter(isShort);
    return facts([...timing, ...short.map(asFact)], this.pattern);
  }

  /** The reply so far. The viewer holds back whatever may yet turn out to be a secret. */
  draftOf({ flight }) {
    const { content, reasoning, characters } = flight?.draft ?? {};
    if (!characters) return element("p", { class: "muted" }, "Waiting for the model.");
    return section(
      `Receiving · ${plural(characters, "character")}`,
      reasoning && element("div", { class: "text muted" }, marked(reasoning, this.pattern)),
      content && element("div", { class: "text" }, marked(content, this.pattern)),
    );
  }

  blocks(fields) {
    const look = (key) => (key === "result" || key === "traceback" ? "code" : undefined);
    return fields.map(
      ([key, value]) =>
        value != null && section(marked(key, this.pattern), this.text(value, look(key))),
    );
  }

  error(text) {
    return text && element("div", { class: "notice red" }, this.text(text));
  }

  chat(node) {
    const { request = node.flight?.request, sent, raw, plugin_tries: tries = [] } = node.data;
    const reply = this.run.replyOf(node);
    const unchanged = this.run.report.messages[node.data.received];
    const earlier = (title, parts) =>
      Object.assign(folded(title, false, element("section", {}, parts)), { className: "copy" });
    return [
      node.status === "running" && this.draft,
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
      this.error(error),
      message && section("Received", this.message(message)),
      request && section("Sent", this.request(request)),
    ];
  }

  request(request) {
    const tools = this.run.toolsOf(request);
    const names = `${plural(tools.length, "tool")}: ${tools.map((tool) => tool.name).join(", ")}`;
    const sampling = Object.entries(request.sampling ?? {}).map(([key, value]) => [
      key,
      asText(value, 0),
    ]);
    return [
      this.messages(this.run.messagesOf(request)),
      tools.length > 0 && this.aside(names, tools),
      request.output_schema && this.aside("Output schema", request.output_schema),
      sampling.length > 0 && facts(sampling, this.pattern),
    ];
  }

  /** A long conversation shows its opening, its end and its matches, and the rest on request. */
  messages(messages) {
    const found = new Set(messages.filter((message) => this.matches(message)).slice(-MOST_MATCHES));
    const isShown = (message, index) =>
      index < 2 || index >= messages.length - SHOWN_MESSAGES || found.has(message);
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
    const found = withMatches(messages.filter((message) => this.matches(message)).length);
    return element("button", { onclick }, `Show ${plural(messages.length, "more message")}${found}`);
  }

  message(message) {
    const { role, content, reasoning, is_error } = message;
    const isDenied = this.run.denied.has(message.tool_call_id);
    const speaker = element(
      "span",
      { class: "muted clipped" },
      marked(message.name ?? message.agent ?? "", this.pattern),
    );
    return element(
      "article",
      { class: `message ${isDenied ? "amber" : is_error ? "red" : ROLE_TONES[role]}` },
      element(
        "header",
        { title: message.tool_call_id },
        element("b", {}, role),
        speaker,
        isDenied ? tag("amber", "denied") : is_error && tag("red", "error"),
      ),
      reasoning && this.aside("Reasoning", reasoning),
      content && this.text(content, role === "tool" ? "code" : ""),
      !content &&
        !message.tool_calls &&
        !message.images &&
        !message.files &&
        element("i", { class: "muted" }, "No text."),
      this.run.mediaOf(message, "images").map((image) => this.image(image)),
      this.run.mediaOf(message, "files").map((file) => this.file(file)),
      message.tool_calls?.map((call) => this.call(call)),
    );
  }

  call(call) {
    const name = element("b", { class: "clipped" }, marked(call.name, this.pattern));
    const id = element("span", { class: "muted clipped" }, marked(call.id, this.pattern));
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
    const src = `data:${media_type};base64,${data}`;
    return element(
      "button",
      { class: "picture", title: "Enlarge", onclick: () => enlarge(src) },
      element("img", { src, alt: "An image in the message" }),
    );
  }

  /** A text document is shown as text, and any other can be saved. None is opened or fetched. */
  file({ name, media_type, url, text, data }) {
    const title = marked(`File: ${url ?? name} (${media_type})`, this.pattern);
    if (text != null) return folded(title, false, this.text(text, "code"));
    const onclick = () => save(name, data);
    const button = data != null && element("button", { onclick }, "Download");
    return element("div", { class: "text code" }, title, button);
  }

  aside(title, value) {
    return folded(title, false, this.text(value));
  }

  /** A long text shows its start, unless the rest holds a match. */
  text(value, classes = typeof value === "string" ? "" : "code") {
    const whole = asText(value);
    const block = element("div", { class: `text ${classes}` });
    const showAll = () => fill(block, marked(whole, this.pattern));
    const start = whole.slice(0, SHOWN_CHARACTERS);
    if (start === whole) return showAll();
    const count = (text) => (this.pattern ? (text.split(this.pattern).length - 1) / 2 : 0);
    const later = count(whole) - count(start);
    if (later > 0 && later <= MOST_MATCHES) return showAll();
    const label = `Show all ${plural(whole.length, "character")}${withMatches(later)}`;
    return fill(block, marked(start, this.pattern), element("button", { onclick: showAll }, label));
  }

  matches(message) {
    return Boolean(this.pattern && matchIn(wordsOf(this.run, message), this.pattern));
  }
}
