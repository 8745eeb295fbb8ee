// A turn on the page: a prompt, what its run did, and how that ended.

const SHORTFALLS = {
  exhausted: "The run hit the limit of its loop before it had an answer.",
  unanswered: "The run ended without an answer.",
  truncated: "The token limit cut the answer off.",
  over_budget: "The run ran out of budget.",
  stopped: "The run was stopped.",
  cancelled: "The run was stopped before it ended.",
  crashed: "The run's process ended before the run did.",
};

const button = (label, onclick, kind) =>
  element("button", { type: "button", class: kind, onclick }, label);
const indented = (value) => JSON.stringify(value, null, 2);
const answer = (text) => showMarkdown(element("div", { class: "answer" }), text);

/** A picture, if its bytes are here, or else a name. Nothing is fetched. */
const attachment = ({ name, media_type, data }) =>
  data && media_type.startsWith("image/")
    ? element("img", { src: `data:${media_type};base64,${data}`, alt: name })
    : element("span", { class: "file clipped" }, name);

const userMessage = ({ content, media }) =>
  element("div", { class: "prompt" }, media.map(attachment), content && element("p", {}, content));

const thinking = (text) =>
  element("details", { class: "thinking" }, element("summary", {}, "Reasoning"), element("p", {}, text));

/** `otherwise` is the tag for a call that has no `result` to tell its own. */
function toolCall({ name, arguments: given, result }, otherwise) {
  const brief = element("span", { class: "clipped muted" }, JSON.stringify(given));
  const outcome = result ? (result.is_error ? tag("red", "error") : tag("green", "done")) : otherwise;
  return element(
    "details",
    { class: "call panel" },
    element("summary", {}, icon("tool"), element("b", { class: "clipped" }, name), brief, outcome),
    element("pre", {}, indented(given)),
    result && [element("pre", { class: "result" }, result.content), result.media?.map(attachment)],
  );
}

/** With a reply that has no price, the cost is only a lower bound. */
function spending(usages) {
  const total = (field) => usages.reduce((sum, usage) => sum + usage[field], 0);
  const [cost, tokens] = [total("cost_usd"), total("input_tokens") + total("output_tokens")];
  const price = `${total("unpriced_calls") ? "at least " : ""}${formatCost(cost) || "$0"}`;
  return tokens ? `${formatTokens(tokens)} tokens · ${price}` : price;
}

function ending({ status, error }) {
  if (status === "done" || status === "paused") return null;
  if (status === "running") return working();
  if (status !== "failed") return notice("amber", SHORTFALLS[status] ?? `The run is ${status}.`);
  return notice("red", `The run failed${error ? ` with ${error}` : ""}. Its report has the details.`);
}

const working = () => element("p", { class: "working muted", role: "status" }, "Working…");

/** A turn as the server has it stored. */
function savedTurn(turn, onDecided) {
  const results = new Map(turn.messages.map((message) => [message.tool_call_id, message]));
  const waiting = new Set(turn.pending.map((call) => call.id));
  const agents = new Set(turn.messages.map((message) => message.agent).filter(Boolean));
  const call = (made) => toolCall({ ...made, result: results.get(made.id) }, tag("grey", "no result"));
  const reply = ({ agent, reasoning, content, tool_calls }) => [
    agents.size > 1 && agent && tag("violet", agent),
    reasoning && thinking(reasoning),
    content && answer(content),
    tool_calls.filter((made) => !waiting.has(made.id)).map(call),
  ];
  const shown = { user: userMessage, assistant: reply };
  const report = `reports/${encodeURIComponent(turn.run_id)}/report.html`;
  return element(
    "article",
    { class: "turn", "data-status": turn.status },
    turn.messages.map((message) => shown[message.role]?.(message)),
    typeof turn.output === "string"
      ? answer(turn.output)
      : turn.output !== null && element("pre", { class: "output" }, indented(turn.output)),
    turn.pending.length > 0 && decisions(turn.pending, onDecided),
    ending(turn),
    element(
      "footer",
      {},
      statusTag(turn.status),
      element("span", {}, spending([turn.usage])),
      element("a", { href: report, target: "_blank" }, "Report"),
    ),
  );
}

/** A turn while it streams. Its `apply` takes each AG-UI event. */
function liveTurn(prompt) {
  const end = working();
  const node = element("article", { class: "turn", "aria-busy": true }, prompt && userMessage(prompt), end);
  const [parts, stale] = [new Map(), new Set()];

  function open(key, made, draw) {
    parts.set(key, { node: made, text: "", draw });
    end.before(made);
  }
  function change(key, edit) {
    if (!parts.has(key)) return;
    edit(parts.get(key));
    if (!stale.size) requestAnimationFrame(draw);
    stale.add(parts.get(key));
  }
  function draw() {
    for (const part of stale) part.draw(part);
    stale.clear();
  }
  const extend = (key, delta) => change(key, (part) => (part.text += delta));

  function drawCall(name, { node: holder, text, result }) {
    let given = text;
    try {
      given = parseJson(text);
    } catch {} // The arguments have not all come yet.
    fill(holder, toolCall({ name, arguments: given, result }, tag("blue", "running")));
  }

  const handlers = {
    TEXT_MESSAGE_START: ({ messageId }) =>
      open(`text ${messageId}`, answer(""), (part) => showMarkdown(part.node, part.text)),
    TEXT_MESSAGE_CONTENT: ({ messageId, delta }) => extend(`text ${messageId}`, delta),
    REASONING_MESSAGE_START: ({ messageId }) =>
      open(`thought ${messageId}`, thinking(""), (part) => fill(part.node.lastChild, part.text)),
    REASONING_MESSAGE_CONTENT: ({ messageId, delta }) => extend(`thought ${messageId}`, delta),
    TOOL_CALL_START: ({ toolCallId, toolCallName }) =>
      open(`call ${toolCallId}`, element("div", {}), (part) => drawCall(toolCallName, part)),
    TOOL_CALL_ARGS: ({ toolCallId, delta }) => extend(`call ${toolCallId}`, delta),
    TOOL_CALL_RESULT: ({ toolCallId, content, metadata }) =>
      change(`call ${toolCallId}`, (part) => (part.result = { content, is_error: metadata?.outcome })),
  };
  return { node, apply: (event) => handlers[event.type]?.(event) };
}
