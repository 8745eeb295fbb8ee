// A turn while it streams.

/** Its `apply` takes each AG-UI event, and its `texts` gives what the models have written. */
function liveTurn(prompt) {
  const end = working();
  const node = element("article", { class: "turn", "aria-busy": true }, prompt && userMessage(prompt), end);
  const [parts, stale] = [new Map(), new Set()];
  let speaker;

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
    let given = {};
    try {
      given = parseJson(text);
    } catch {} // The arguments have not all come yet.
    const row = toolCall({ name, arguments: given, result }, "running");
    row.open = holder.firstChild?.open;
    fill(holder, row);
  }

  const handlers = {
    TEXT_MESSAGE_START({ messageId, name }) {
      if (speaker && name && name !== speaker) end.before(tag("violet", name));
      speaker = name;
      open(`text ${messageId}`, answer(""), (part) => showMarkdown(part.node, part.text));
    },
    TEXT_MESSAGE_CONTENT: ({ messageId, delta }) => extend(`text ${messageId}`, delta),
    REASONING_MESSAGE_START: ({ messageId }) =>
      open(`thought ${messageId}`, aside("Reasoning", ""), (part) => fill(part.node.lastChild, part.text)),
    REASONING_MESSAGE_CONTENT: ({ messageId, delta }) => extend(`thought ${messageId}`, delta),
    TOOL_CALL_START: ({ toolCallId, toolCallName }) =>
      open(`call ${toolCallId}`, element("div", {}), (part) => drawCall(toolCallName, part)),
    TOOL_CALL_ARGS: ({ toolCallId, delta }) => extend(`call ${toolCallId}`, delta),
    TOOL_CALL_RESULT: ({ toolCallId, content, metadata }) =>
      change(`call ${toolCallId}`, (part) => (part.result = { ...fromParts(content), outcome: metadata?.outcome })),
  };
  return {
    node,
    apply: (event) => handlers[event.type]?.(event),
    texts: () => [...parts].filter(([key]) => key.startsWith("text ")).map(([, part]) => part.text.trim()),
  };
}
