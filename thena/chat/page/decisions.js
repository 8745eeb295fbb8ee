// The cards of a paused run. A decision is {approved, editedArgs}, {approved, reason} or {answer}.

const TEXT = { type: "string" };

/** One card for each pending call. Once all are decided, `onDecided` gets [call, decision] pairs. */
function decisions(pending, onDecided) {
  const made = new Map();
  const cards = pending.map((call) => {
    const controls = element("fieldset", {});
    async function decide(decision) {
      made.set(call, decision);
      controls.disabled = true;
      card.dataset.decision = "answer" in decision ? "Answered" : decision.approved ? "Approved" : "Denied";
      if (made.size < pending.length) return focusDecision(node);
      await onDecided([...made]);
      // If the cards are still on the page, the decisions did not fit and can be corrected.
      made.clear();
      for (const each of cards) {
        delete each.dataset.decision;
        each.lastChild.disabled = false;
      }
      focusDecision(node);
    }
    const title = call.kind === "approval" ? "needs your approval" : "needs your answer";
    ({ approval: offerApproval, external: offerResult, ask: offerAnswer })[call.kind](controls, call, decide);
    const card = element(
      "section",
      { class: "pending panel", tabindex: -1, "data-kind": call.kind, "aria-label": `${call.name} ${title}` },
      call.kind === "ask"
        ? answer(call.arguments.question)
        : [element("p", {}, element("b", {}, call.name), ` ${title}`), argumentList(call.arguments)],
      controls,
    );
    return card;
  });
  const node = element("div", { class: "decisions" }, cards);
  return node;
}

/** The keyboard goes to the next card or its field. On a button, a stray Enter would decide. */
function focusDecision(within) {
  const card = within.querySelector(".pending:not([data-decision])");
  const field = card?.dataset.kind !== "approval" && !isTouchScreen() && card?.querySelector("textarea, select");
  (field || card)?.focus();
}

function offerApproval(controls, call, decide) {
  function open(fields, action, decision) {
    form(controls, fields, action, (value) => decide(decision(value)), button("Back", back));
    controls.onkeydown = ({ key, isComposing }) => void (key === "Escape" && !isComposing && back());
    controls.querySelector("textarea, select").focus();
  }
  function edit() {
    const fields = objectFields(call.schema, call.arguments);
    open({ ...fields, isEdit: true }, "Approve", (editedArgs) => ({ approved: true, editedArgs }));
  }
  function deny() {
    const field = valueField("Reason (optional)", TEXT);
    open(field, "Deny", (reason) => ({ approved: false, reason: reason.trim() || undefined }));
  }
  function offer() {
    const isEditable = Object.keys({ ...call.arguments, ...call.schema?.properties }).length > 0;
    const approve = button("Approve", () => decide({ approved: true }), "primary");
    fill(controls, approve, isEditable && button("Edit", edit), button("Deny", deny));
  }
  function back() {
    offer();
    controls.parentNode.focus();
  }
  offer();
}

function offerResult(controls, call, decide) {
  const deny = button("Deny", () => decide({ approved: false }));
  form(controls, valueField("Your answer", TEXT), "Answer", (text) => decide({ answer: text }), deny);
}

function offerAnswer(controls, { schema }, decide) {
  const take = (value) => decide({ answer: value });
  const choices = choicesOf(schema);
  if (choices) return fill(controls, choices.map((value) => button(answerLabel(value), () => take(value), "choice")));
  form(controls, schema.properties ? objectFields(schema, {}) : valueField("Your answer", schema), "Answer", take);
}

/** Fills `controls` with some fields, and a button that hands their value to `take`. */
function form(controls, { node, read, isEdit }, action, take, ...others) {
  const problem = element("p", { class: "notice red", role: "alert", hidden: "" });
  function submit() {
    try {
      problem.hidden = true;
      take(read());
    } catch (error) {
      fill(problem, error.message).hidden = false;
    }
  }
  const fields = element("div", { class: isEdit ? "fields edit" : "fields" }, node);
  for (const field of fields.querySelectorAll("textarea")) field.onkeydown = onEnter(submit);
  fill(controls, fields, problem, button(action, submit, "primary"), others);
}
