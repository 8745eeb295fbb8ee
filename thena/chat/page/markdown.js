// Markdown as DOM nodes. HTML in the text stays text, and a picture becomes a link to it.

const MAX_NESTING = 12;
const FENCE = /^\s*(`{3,}|~{3,}(?!~))[^`]*$/;
const HEADING = /^ {0,3}(#{1,6})\s+(.*)/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)(?:[-*+]|(\d{1,9})[.)]) +/;
const UNDER_HEADINGS = /^(?=.*\|)(?=.*-)[ |:-]+$/;

// Each span's length is bounded, so that marks which never close cost linear time.
const SPAN = new RegExp(
  [
    /\\(?<escaped>[!-/:-@[-`{-~])/,
    /(?<!`)(?<ticks>`{1,3})(?!`)(?<code>.{1,2000}?)(?<!`)\k<ticks>(?!`)/,
    /!?\[(?<label>[^[\]]{0,500})\]\((?<target>(?:[^\s()]|\([^\s()]{0,200}\)){1,2000})(?: "[^"]{0,200}")?\)/,
    /(?<bare>https?:\/\/[^\s<>]{0,2000}[^\s<>.,;:!?'")\]*_])/,
    /\*\*(?<strong>\S.{0,1000}?)(?<!\s)\*\*(?!\*)/,
    /(?<![\w*])\*(?<em>[^\s*].{0,1000}?)(?<![\s*])\*(?![\w*])/,
    /(?<!\w)_(?<underscored>[^\s_].{0,1000}?)(?<!\s)_(?!\w)/,
    /~~(?<del>\S.{0,1000}?)~~/,
  ]
    .map((pattern) => pattern.source)
    .join("|"),
  "g",
);

/** Shows `text` in `parent`. Blocks that have not changed stay, and so does a selection in them. */
function showMarkdown(parent, text) {
  const shown = parent.children;
  const made = blocks(text.split(/\r\n?|\n/), 0);
  arrange(
    parent,
    made.map((block, at) => (block.isEqualNode(shown[at] ?? null) ? shown[at] : block)),
  );
  return parent;
}

function blocks(lines, depth) {
  if (depth > MAX_NESTING) return [element("p", {}, lines.join("\n"))];
  const made = [];
  let at = 0;
  const take = (test) => {
    const start = at;
    while (at < lines.length && test(lines[at])) at++;
    return lines.slice(start, at);
  };
  const atTable = () => lines[at].includes("|") && UNDER_HEADINGS.test(lines[at + 1] ?? "");
  const atBlock = (line) =>
    [FENCE, HEADING, RULE, QUOTE, ITEM].some((start) => start.test(line)) || atTable();

  function codeBlock(fence) {
    const indent = new RegExp(`^ {0,${lines[at++].search(/\S/)}}`);
    const code = take((line) => !(line.trim().startsWith(fence) && /^[`~]+$/.test(line.trim())));
    at++;
    const text = code.map((line) => line.replace(indent, "")).join("\n");
    const shown = element("pre", { tabindex: 0 }, element("code", {}, text));
    return element("div", { class: "code" }, shown, copyButton("Copy the code", text));
  }

  function list([, indent, start]) {
    const items = [];
    for (let item; (item = ITEM.exec(lines[at] ?? "")) && !item[2] === !start; ) {
      const first = lines[at++].slice(item[0].length);
      const rest = take((line) => !line.trim() || line.search(/\S/) > indent.length + 1);
      const inner = rest.map((line) => line.slice(Math.min(line.search(/\S|$/), item[0].length)));
      items.push(element("li", {}, blocks([first, ...inner], depth + 1)));
    }
    return element(start ? "ol" : "ul", { start }, items);
  }

  function block(line, match) {
    if ((match = FENCE.exec(line))) return codeBlock(match[1]);
    if (RULE.test(line)) return at++, element("hr", {});
    if ((match = HEADING.exec(line)))
      return at++, element(`h${Math.min(match[1].length + 1, 6)}`, {}, spans(match[2]));
    if ((match = ITEM.exec(line))) return list(match);
    if (QUOTE.test(line)) {
      const quoted = take((next) => QUOTE.test(next)).map((next) => next.replace(QUOTE, ""));
      return element("blockquote", {}, blocks(quoted, depth + 1));
    }
    if (atTable()) return table(take((next) => next.includes("|")));
    return element("p", {}, spans(take((next) => next.trim() && !atBlock(next)).join("\n")));
  }

  while ((take((line) => !line.trim()), at < lines.length)) made.push(block(lines[at]));
  return made;
}

function table([head, rule, ...body]) {
  const cells = (line) => line.trim().replace(/^\||(?<!\\)\|$/g, "").split(/(?<!\\)\|/);
  const sides = cells(rule).map((dashes) => (/^ *:-+: *$/.test(dashes) ? "center" : /-:/.test(dashes) ? "right" : null));
  const row = (kind, line) =>
    element("tr", {}, cells(line).map((cell, at) => element(kind, { class: sides[at] }, spans(cell.trim()))));
  return element("table", { tabindex: 0 }, row("th", head), body.map((line) => row("td", line)));
}

function spans(text, depth = 0) {
  if (depth > MAX_NESTING) return [text];
  const made = [];
  let end = 0;
  for (const match of text.matchAll(SPAN)) {
    made.push(text.slice(end, match.index), span(match, depth + 1));
    end = match.index + match[0].length;
  }
  return [...made, text.slice(end)];
}

function span({ 0: source, groups }, depth) {
  const { escaped, code, label, target, bare, strong, em, underscored, del } = groups;
  if (escaped) return escaped;
  if (code) return element("code", {}, code);
  if (bare) return link(bare, bare);
  if (target)
    return /^(https?:\/\/|mailto:)/i.test(target) ? link(target, spans(label || target, depth)) : source;
  const kind = strong ? "strong" : del ? "del" : "em";
  return element(kind, {}, spans(strong ?? del ?? em ?? underscored, depth));
}

const link = (href, label) =>
  element("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, label);
