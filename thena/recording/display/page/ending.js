// Why a run is not done, and the step at which it ended.

/** Goes down from `node`, each time to the last child to end among those that `follows` takes. */
function descend(node, follows) {
  const next = latest(node.children.filter((child) => follows(child, node)));
  return next ? descend(next, follows) : node;
}

/** The node that raised what failed the run. An older report does not name it. */
function originOf({ nodes, root }) {
  const passedOn = (child, parent) => child.status === "error" && child.error === parent.error;
  return nodes.get(root.data.failed_at) ?? descend(root, passedOn);
}

/** The node under `from` that was interrupted last, or else the last of all. */
function interrupted(from, status = "cancelled") {
  const node = descend(from, (child) => child.status === status);
  return node === from ? descend(from, () => true) : node;
}

/** The last node that `isShort` takes, of those whose shortfall no later turn could mend. */
function lastShort(node, isShort) {
  if (isShort(node)) return node;
  if (node.kind === "tool" || node.kind === "function") return; // A nested run's end is its own.
  const sideBySide = ["parallel", "each", "agent"].includes(node.kind);
  const last = node.children.findLast((child) => child.kind !== "function");
  const open = sideBySide ? node.children : last ? [last] : [];
  return latest(open.map((child) => lastShort(child, isShort)).filter(Boolean));
}

function pausedAt(run) {
  const isPaused = (node) => node.status === "paused";
  const waiting = [...run.walk()].filter((node) => isPaused(node) && !node.children.some(isPaused));
  const names = [...new Set(waiting.map((node) => node.data.question ?? node.name))];
  const count = waiting.length === 1 ? "a decision" : plural(waiting.length, "decision");
  return [`It waits for ${count}: ${oneLine(names.join(", "))}`, waiting[0]];
}

function overBudget(run) {
  const from = run.root.error ? originOf(run) : run.root;
  const limit = from.data.limit ?? run.root.data.limit;
  return [`It reached its budget${limit ? `'s ${limit}` : ""}.`, interrupted(from)];
}

function exhausted({ root }) {
  const loop = lastShort(root, ({ data }) => String(data.stopped_by).startsWith("max_"));
  const { stopped_by = "its limit", iterations } = loop?.data ?? {};
  const after = iterations ? ` after ${plural(iterations, "iteration")}` : "";
  return [`A loop reached ${stopped_by}${after}.`, loop];
}

function unanswered(run) {
  const isAnswer = ({ data }, reply = run.report.messages[data.reply]) =>
    data.finish !== "refusal" && !data.tool_call_source && (!reply || reply.content.trim());
  const chat = lastShort(run.root, (node) => node.kind === "chat" && !isAnswer(node));
  if (chat?.data.finish === "refusal") return ["The model refused.", chat];
  if (chat?.data.tool_call_source) return ["It ended on a tool call, with no answer.", chat];
  return ["The model gave no answer.", chat];
}

/** By a run's status: a heading, and what gives the reason and the node. */
const ENDINGS = {
  failed: ["Failed", (run) => [run.root.error, originOf(run)]],
  over_budget: ["Over budget", overBudget],
  cancelled: ["Cancelled", ({ root }) => ["Its caller cancelled it.", interrupted(root)]],
  stopped: ["Stopped", ({ root }) => ["It was told to stop.", interrupted(root)]],
  paused: ["Paused", pausedAt],
  exhausted: ["Exhausted", exhausted],
  unanswered: ["Unanswered", unanswered],
  truncated: [
    "Truncated",
    ({ root }) => [
      "The token limit cut a reply off.",
      lastShort(root, ({ kind, data }) => kind === "chat" && data.finish === "length"),
    ],
  ],
  unfinished: [
    "Unfinished",
    ({ root }) => [
      "This run has not ended: it is still going, or its process was killed.",
      interrupted(root, "unfinished"),
    ],
  ],
};

/** `{ heading, reason, node }`, or null for a run that is done or running. */
function endingOf(run) {
  const { status, cut, error } = run.report;
  if (!Object.hasOwn(ENDINGS, status)) return null;
  const [heading, explain] = ENDINGS[status];
  if (cut || !run.root) return { heading, reason: error ?? "" }; // Its end is not on this page.
  const [reason, node] = explain(run);
  return { heading, reason: reason ?? "", node: node ?? descend(run.root, () => true) };
}
