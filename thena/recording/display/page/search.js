// Finding a text in a run, and showing where it is.

// Characters that would be invisible, or would reorder the text around them.
const UNSEEN = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

/** The fields that many nodes have. A search reads their values, and the names of any others. */
const OWN_FIELDS = new Set(
  `prompt arguments result output status usage limit iteration iterations stopped_by route items
  call_id source is_error approved provider model finish attempts raw stream tool_call_source
  input_tokens output_tokens cached_tokens cost_usd traceback failed_at forked_from forked_at
  cache_write_tokens http_status recovered_from`.split(/\s+/),
);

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

/** The first text in `value` that holds `pattern`: a string, a number, or a key with its value. */
function matchIn(value, pattern) {
  if (value == null) return;
  if (typeof value !== "object" || JSON.isRawJSON?.(value)) {
    const text = asText(value);
    return pattern.test(text) ? text : undefined;
  }
  for (const [key, inner] of Object.entries(value)) {
    if (!Array.isArray(value) && pattern.test(key)) return `${key}: ${asText(inner, 0)}`;
    const found = matchIn(inner, pattern);
    if (found) return found;
  }
}

/** A line of `text` that starts just before its first match. */
function excerpt(text, pattern) {
  const from = Math.max(text.search(pattern) - 12, 0);
  return (from ? "…" : "") + text.slice(from, from + 200).replace(/[\n\r\t]+/g, " ");
}

/** What a search reads of a message: its own words, and those of its calls and documents. */
function wordsOf(run, message) {
  const calls = message.tool_calls?.map((call) => [call.name, call.arguments, call.error, call.id]);
  const files = run.mediaOf(message, "files").map(({ name, url, text }) => [name, url, text]);
  return [message.content, message.reasoning, message.name, calls, files];
}

/** Each node that holds `pattern`, with a text that does. A message counts for its first chat. */
function search(run, pattern) {
  const matching = (table) =>
    new Map(table.map((row, index) => [index, matchIn(row, pattern)]).filter(([, text]) => text));
  const messages = matching(run.report.messages.map((message) => wordsOf(run, message)));
  const tools = matching(run.report.tools.map((list) => list.map(Object.values)));
  const take = (table, index) => {
    const text = table.get(index);
    table.delete(index);
    return text;
  };
  const claims = ({ request, sent, reply, received, error }) => [
    error,
    [reply, received].map((index) => take(messages, index)),
    [request, sent]
      .filter(Boolean)
      .map((one) => [
        messages.size > 0 && run.indexesOf(one).flatMap((index) => take(messages, index) ?? []),
        take(tools, one.tools),
        one.output_schema,
        one.sampling,
      ])
      .flat()
      .filter(Boolean),
  ];
  const wordsIn = ({ status, error, data }, kind) => [
    error,
    kind === "chat" ? [data, ...(data.plugin_tries ?? [])].map(claims) : null,
    Object.entries(ownData({ kind, data })).map(([key, value]) =>
      key === "usage" || key === "failed_at" ? null : OWN_FIELDS.has(key) ? value : { [key]: value },
    ),
    status === "ok" ? null : status,
  ];
  const found = new Map();
  for (const node of run.walk()) {
    const tries = [node, ...node.earlier_tries].map((one) => wordsIn(one, node.kind));
    const text = matchIn([tries, titleOf(node), node.kind], pattern);
    if (text) found.set(node, text);
  }
  return found;
}
