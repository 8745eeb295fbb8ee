// The same conversation through the real AI SDK, on the class that useChat is built on.
const [url, token, name] = process.argv.slice(2);
const ai = await import(name);

class Chat extends ai.AbstractChat {}

const state = {
  status: "ready",
  messages: [],
  pushMessage: (message) => state.messages.push(structuredClone(message)),
  popMessage: () => state.messages.pop(),
  replaceMessage: (index, message) => (state.messages[index] = structuredClone(message)),
  snapshot: (value) => structuredClone(value),
};
let onFinish;
const chat = new Chat({
  state,
  transport: new ai.DefaultChatTransport({
    api: `${url}/vercel`,
    headers: { Authorization: `Bearer ${token}` },
  }),
  onFinish: (ending) => onFinish(ending),
  sendAutomaticallyWhen: (given) =>
    ai.lastAssistantMessageIsCompleteWithApprovalResponses(given) ||
    ai.lastAssistantMessageIsCompleteWithToolCalls(given),
});
const seen = {};

async function run(name, act) {
  const finished = new Promise((resolve) => (onFinish = resolve));
  const [{ message, finishReason }] = await Promise.all([finished, act()]);
  await new Promise(setImmediate); // The client is idle only after onFinish has returned.
  const textOf = (type) => message.parts.flatMap((part) => (part.type === type ? part.text : []));
  const calls = message.parts.filter(ai.isToolUIPart);
  seen[name] = {
    texts: textOf("text"),
    reasoning: textOf("reasoning"),
    calls: calls.map((part) => [ai.getToolName(part), part.input]),
    results: calls.flatMap((part) => part.output ?? []),
    media: message.parts.flatMap((part) => (part.type === "file" ? part.url : [])),
    states: calls.map((part) => part.state),
    ending: chat.error?.message ?? finishReason,
  };
  return calls.at(-1);
}

const say = (text, files) => run(text, () => chat.sendMessage({ text, files }));

function decide(name, { approval: { id } }, approved, edit) {
  const options = edit && { body: { editedArgs: { [id]: edit } } };
  return run(name, () => chat.addToolApprovalResponse({ id, approved, options }));
}

function give(name, part, answer) {
  const call = { tool: ai.getToolName(part), toolCallId: part.toolCallId };
  return run(name, () => chat.addToolOutput({ ...call, ...answer }));
}

await say("add");
await say("draw");
await say("branch");
await decide("approved", await say("refund"), true, { dollars: 20 });
await decide("denied", await say("refund"), false);
await give("located", await say("locate"), { output: "Bergen" });
await give("withdrawn", await say("ask"), { state: "output-error", errorText: "No answer." });
await give("answered", await say("ask"), { output: 3 });
await say("fail");
const file = { type: "file", mediaType: "text/plain", url: `data:text/plain;base64,${btoa("Milk")}` };
await say("read", [file]);
console.log(JSON.stringify(seen));
