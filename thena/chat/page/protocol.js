// The requests to the server. A run is asked for, and followed, in AG-UI.

const UNREACHABLE = "The server does not answer. This page goes on once thena chat runs again.";

const newId = () => crypto.randomUUID().replaceAll("-", "").slice(0, 16);

async function request(path, options) {
  const response = await fetch(path, options).catch(() => {
    throw new Error(UNREACHABLE);
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

const getJson = async (path) => parseJson(await (await request(path)).text());

/** Runs a `prompt`, or what was `decided`, on a thread. It throws unless the run ends well. */
async function stream(threadId, { prompt, decided }, signal, onEvent) {
  const input = prompt ? { messages: [asMessage(prompt)] } : asResume(decided);
  const response = await request(`threads/${threadId}`, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ threadId, runId: newId(), ...input }),
    signal,
  });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let [rest, last] = ["", null];
  for (let chunk; !(chunk = await reader.read()).done; ) {
    const lines = chunk.value.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop();
    for (const line of lines) if (line.startsWith("data:")) onEvent((last = JSON.parse(line.slice(5))));
  }
  if (last?.type !== "RUN_FINISHED") throw new Error(last?.message ?? "The connection was lost.");
}

/** The server has the history, so only the new message is sent. */
function asMessage({ content, media }) {
  const parts = media.map(({ name, media_type, data }) => ({
    type: isPicture(media_type) ? "image" : "document",
    source: { type: "data", value: data, mimeType: media_type },
    metadata: { filename: name },
  }));
  if (content) parts.unshift({ type: "text", text: content });
  return { id: newId(), role: "user", content: parts };
}

/** A tool's result is text, or parts if it has media. */
function fromParts(parts) {
  if (typeof parts === "string") return { content: parts };
  const media = parts.filter((part) => part.source).map(({ source, metadata }) => ({
    name: metadata?.filename ?? (source.type === "url" ? source.value : "Picture"),
    media_type: source.mimeType,
    data: source.type === "data" ? source.value : undefined,
  }));
  return { content: parts.map((part) => part.text ?? "").join(""), media };
}

/** An external tool takes a tool message. An approval and a question are interrupts. */
function asResume(decided) {
  const [messages, resume] = [[], []];
  for (const [{ kind, ticket }, decision] of decided) {
    if (kind === "external") {
      const error = decision.approved === false ? "The user declined to answer." : undefined;
      messages.push({ id: newId(), role: "tool", toolCallId: ticket, content: decision.answer ?? "", error });
    } else {
      const payload = kind === "ask" ? decision.answer : decision;
      resume.push({ interruptId: ticket, status: "resolved", payload });
    }
  }
  return { messages, resume };
}
