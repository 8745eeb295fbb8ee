// A node's data, as short facts and as longer blocks.

/** The keys of a node's data that always get a block of their own, in order. */
const BLOCKS = ["prompt", "arguments", "result", "output", "traceback"];

/** Values that go without saying. */
const USUAL = {
  attempts: 1,
  cached_tokens: 0,
  cache_write_tokens: 0,
  unmetered_calls: 0,
  unpriced_calls: 0,
};

function facts(pairs, pattern, classes = "facts") {
  const known = pairs.filter(([, value]) => value != null && value !== "");
  const fact = ([name, value]) =>
    element(
      "div",
      {},
      element("dt", {}, marked(name, pattern)),
      element("dd", {}, marked(String(value), pattern)),
    );
  return element("dl", { class: classes }, known.map(fact));
}

/** The fields of a node that no other part of its details shows. */
function otherFields(node, own) {
  const spent = { tokens: node.tokens || null, cost_usd: node.cost || null };
  const fields = {
    workflow: { ...(own.usage ?? spent), ...own, usage: null, failed_at: null },
    tool: { ...spent, ...own, is_error: null, approved: null },
    chat: { ...own, raw: null, model: own.model === node.name ? null : own.model },
  }[node.kind] ?? { ...spent, ...own };
  const unpriced = fields.unpriced_calls ?? node.unpriced;
  fields.cost_usd = formatCost(fields.cost_usd, unpriced) || null;
  return Object.entries(fields).filter(
    ([key, value]) => value != null && value !== USUAL[key] && !BLOCKS.includes(key),
  );
}

function asFact([key, value]) {
  if (key === "cost_usd") return ["cost", value];
  const isCount = key.endsWith("tokens") && typeof value === "number";
  const label = OWN_FIELDS.has(key) || key.endsWith("_calls") ? key.replaceAll("_", " ") : key;
  return [label, isCount ? formatCount(value) : value];
}

const isShort = ([, value]) => typeof value !== "object" && String(value).length <= 60;
