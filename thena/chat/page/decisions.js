// The cards of a paused run. A decision is {approved, editedArgs}, {approved, reason} or {answer}.

/** One card for each pending call. Once all are decided, `onDecided` gets [call, decision] pairs. */
function decisions(pending, onDecided) {
  const made = new Map();
  const cards = pending.map((call) => {
    const controls = element("fieldset", {});
    async function decide(decision) {
      made.set(call, decision);
      controls.disabled = true;
      if (made.size < pending.length) return node.querySelector("fieldset:enabled button").focus();
      await onDecided([...made]);
      // If the cards are still on the page, the decisions did not fit and can be corrected.
      made.clear();
      for (const each of node.querySelectorAll("fieldset")) each.disabled = false;
    }
    const { question } = call.arguments;
    const title = call.kind === "approval" ? "needs your approval" : "needs your answer";
    ({ approval: offerApproval, external: offerResult, ask: offerAnswer })[call.kind](controls, call, decide);
    return element(
      "section",
      { class: "pending panel", "aria-label": `${call.name} ${title}` },
      call.kind === "ask"
        ? answer(question)
        : [
            element("p", {}, element("b", {}, call.name), ` ${title}`),
            element("pre", {}, indented(call.arguments)),
          ],
      controls,
    );
  });
  const node = element("div", { class: "decisions" }, cards);
  return node;
}

function offerApproval(controls, call, decide) {
  function edit() {
    const approve = (text) => {
      const editedArgs = parseJson(text);
      if (editedArgs?.constructor !== Object) throw new SyntaxError("Write an object, in braces.");
      decide({ approved: true, editedArgs });
    };
    const text = indented(call.arguments);
    entry(controls, { label: "Arguments", text, action: "Approve", take: approve }, back).focus();
  }
  const offer = () =>
    fill(
      controls,
      button("Approve", () => decide({ approved: true }), "primary"),
      button("Edit", edit),
      button("Deny", () => offerDenial(controls, decide, back)),
    );
  const back = button("Back", () => offer().firstChild.focus());
  offer();
}

function offerDenial(controls, decide, back) {
  const take = (reason) => decide({ approved: false, reason: reason.trim() || undefined });
  entry(controls, { label: "Reason (optional)", action: "Deny", take }, back).focus();
}

function offerResult(controls, call, decide) {
  const take = (text) => decide({ answer: text });
  const deny = button("Deny", () => decide({ approved: false }));
  entry(controls, { label: "Your answer", action: "Answer", take }, deny);
}

function offerAnswer(controls, { schema }, decide) {
  const choice = (value, label = String(value)) => button(label, () => decide({ answer: value }));
  if (schema.type === "boolean") return fill(controls, choice(true, "Yes"), choice(false, "No"));
  if (schema.enum) return fill(controls, schema.enum.map((value) => choice(value)));
  const isText = schema.type === "string";
  const take = (text) => decide({ answer: isText ? text : parseJson(text) });
  entry(controls, { label: isText ? "Your answer" : "Your answer, as JSON", action: "Answer", take });
  if (!isText) controls.prepend(element("pre", {}, JSON.stringify(schema)));
}

/** Fills `controls` with a text field, which it returns. `take` may throw a SyntaxError. */
function entry(controls, { label, text = "", action, take }, ...others) {
  const rows = Math.min(text.split("\n").length, 12);
  const field = element("textarea", { "aria-label": label, placeholder: label, rows }, text);
  const problem = element("p", { class: "notice red", role: "alert", hidden: "" });
  function submit() {
    try {
      problem.hidden = true;
      take(field.value);
    } catch (error) {
      fill(problem, `That is not valid JSON. ${error.message}`).hidden = false;
    }
  }
  field.onkeydown = onEnter(submit);
  fill(controls, field, problem, button(action, submit, "primary"), others);
  return field;
}

/** Enter submits, unless Shift is held, it ends a composed character, or the keyboard has no Shift. */
const onEnter = (submit) => (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  if (matchMedia("(pointer: coarse)").matches && !event.ctrlKey && !event.metaKey) return;
  event.preventDefault();
  submit();
};
