// A conversation through the real @ag-ui/client. It prints what the client holds after each run.
import { HttpAgent } from "@ag-ui/client";

const [url, token] = process.argv.slice(2);
const agent = new HttpAgent({ url: `${url}/ag-ui`, headers: { Authorization: `Bearer ${token}` } });
const seen = {};

async function run(name, options) {
  let ending;
  const { newMessages } = await agent.runAgent(options, {
    onRunFinishedEvent: ({ event }) => void (ending = event.outcome),
    onRunErrorEvent: ({ event }) => void (ending = { type: "error", message: event.message }),
  });
  const of = (role) => newMessages.filter((message) => message.role === role);
  const calls = of("assistant").flatMap((message) => message.toolCalls ?? []);
  seen[name] = {
    texts: of("assistant").flatMap((message) => message.content || []),
    reasoning: of("reasoning").map((message) => message.content),
    calls: calls.map((call) => [call.function.name, JSON.parse(call.function.arguments)]),
    results: of("tool").map((message) => message.content),
    media: of("tool").flatMap((message) => message.content).flatMap((part) => part.source?.value ?? []),
    ending: ending.message ?? ending.type,
  };
  return ending;
}

function say(text, content = text) {
  agent.addMessage({ id: crypto.randomUUID(), role: "user", content });
  return run(text);
}

function resume(name, { interrupts }, payload, status = "resolved") {
  return run(name, { resume: interrupts.map(({ id }) => ({ interruptId: id, status, payload })) });
}

await say("add");
await say("draw");
await say("branch");
await resume("approved", await say("refund"), { approved: true, editedArgs: { dollars: 20 } });
await resume("denied", await say("refund"), { approved: false });
const [toolCallId] = (await say("locate")).pendingToolCallIds;
agent.addMessage({ id: crypto.randomUUID(), role: "tool", toolCallId, content: "Bergen" });
await run("located");
await resume("withdrawn", await say("ask"), undefined, "cancelled");
await resume("answered", await say("ask"), 3);
await say("fail");
const source = { type: "data", value: btoa("Milk"), mimeType: "text/plain" };
await say("read", [{ type: "text", text: "read" }, { type: "document", source }]);
console.log(JSON.stringify(seen));
