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
const OUTCOME_TONES = { done: "green", failed: "red", running: "blue", interrupted: "amber" };

const answer = (text) => showMarkdown(element("div", { class: "answer" }), text);
const isPicture = (mediaType) => /^image\/(png|jpeg|gif|webp)$/.test(mediaType);
const jsonBlock = (text) => element("pre", { class: "output" }, text);

/** A picture, if its bytes are here, or else a name. Nothing is fetched. */
const attachment = ({ name, media_type, data }) =>
  data && isPicture(media_type)
    ? element("img", { src: `data:${media_type};base64,${data}`, alt: name })
    : element("span", { class: "file clipped" }, name);

const userMessage = ({ content, media = [] }) =>
  element("div", { class: "prompt" }, media.map(attachment), content && element("p", {}, content));

const aside = (title, text) =>
  element("details", { class: "aside" }, element("summary", {}, title), element("p", {}, text));

/** A typed answer is JSON, which Markdown would mangle. */
function replyText(text) {
  try {
    if (/^\s*[{[]/.test(text) && JSON.parse(text)) return jsonBlock(text.trim());
  } catch {}
  return answer(text);
}

/** `otherwise` is the outcome of a call that has no `result` to tell its own. */
function toolCall({ name, arguments: given, result }, otherwise) {
  const brief = Object.entries(given).map(([key, value]) => `${key}: ${JSON.stringify(value)}`);
  const outcome = result ? (result.outcome ?? "done") : otherwise;
  return element(
    "details",
    { class: "call panel" },
    element(
      "summary",
      {},
      icon("chevron"),
      element("b", { class: "clipped" }, name),
      element("span", { class: "clipped muted" }, revealed(brief.join(", ").slice(0, 200))),
      tag(OUTCOME_TONES[outcome] ?? "grey", outcome),
    ),
    argumentList(given),
    result && [element("pre", { class: "result" }, result.content), result.media?.map(attachment)],
  );
}

/** With a reply that has no price, the cost is only a lower bound. */
function spending(usages) {
  const total = (field) => usages.reduce((sum, usage) => sum + usage[field], 0);
  const [cost, tokens] = [formatCost(total("cost_usd")), total("input_tokens") + total("output_tokens")];
  const price = total("unpriced_calls") ? (cost ? `at least ${cost}` : "no price") : cost || (tokens && "$0");
  return [tokens && `${formatTokens(tokens)} tokens`, price].filter(Boolean).join(" · ");
}

function ending({ status, error }) {
  if (status === "done" || status === "paused") return null;
  if (status === "running") return working();
  if (status !== "failed") return notice("amber", SHORTFALLS[status] ?? `The run is ${status}.`);
  return notice("red", `The run failed with ${error}. Its report has the details.`);
}

const working = () => element("p", { class: "working muted", role: "status" }, "Working…");

/** A turn as the server has it stored. `unfinished` is text that streamed, and that no reply holds. */
function savedTurn(turn, unfinished, onDecided) {
  const [prompt, ...messages] = turn.messages;
  const replies = messages.filter((message) => message.role === "assistant");
  const results = new Map(messages.map((message) => [message.tool_call_id, message]));
  const waiting = new Set(turn.pending.map((call) => call.id));
  const agents = new Set(replies.filter((reply) => reply.content).map((reply) => reply.agent));
  function call(made) {
    // Until a run has ended, the store's word on an unfinished call is only what a crash would leave.
    const result = results.get(made.id);
    const state = { running: "running", paused: "waiting" }[turn.status];
    const isOpen = state && ["interrupted", "not run"].includes(result?.outcome);
    return toolCall({ ...made, result: isOpen ? null : result }, state ?? "no result");
  }
  const shown = {
    user: ({ content }) => aside("A step added a message", content),
    question: (asked) => [answer(asked.content), userMessage({ content: answerLabel(asked.answer) })],
    assistant: ({ agent, reasoning, content, tool_calls }) => [
      agents.size > 1 && agent && content && tag("violet", agent),
      reasoning && aside("Reasoning", reasoning),
      content && replyText(content),
      tool_calls.filter((made) => !waiting.has(made.id)).map(call),
    ],
  };
  const output = turn.output === null ? null : asText(turn.output);
  const last = output ?? replies.at(-1)?.content;
  const fellShort = ["cancelled", "failed", "crashed"].includes(turn.status);
  const lost = fellShort ? unfinished.filter((text) => !replies.some((reply) => reply.content.trim() === text)) : [];
  const report = `reports/${encodeURIComponent(turn.run_id)}/report.html`;
  return element(
    "article",
    { class: "turn", "data-status": turn.status },
    userMessage(prompt),
    messages.map((message) => shown[message.role]?.(message)),
    lost.map((text) => element("div", { class: "unfinished muted" }, answer(text), element("small", {}, "This text was not kept."))),
    output !== null && [replies.length > 0 && tag("violet", "output"), output === turn.output ? replyText(output) : jsonBlock(output)],
    turn.pending.length > 0 && decisions(turn.pending, onDecided),
    ending(turn),
    element(
      "footer",
      {},
      statusTag(turn.status),
      spending([turn.usage]) && element("span", {}, spending([turn.usage])),
      element("a", { href: report, target: "_blank" }, "Report"),
      last && copyButton("Copy the answer", last),
    ),
  );
}
