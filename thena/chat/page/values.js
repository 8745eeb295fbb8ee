// JSON values, shown to a person and edited by one.

// Characters that take no room or that reorder text, except the joiners of emoji and some scripts.
const UNSEEN = /(?![\n\t\u200c\u200d])[\p{Cc}\p{Cf}]/gu;

const indented = (value) => JSON.stringify(value, null, 2);
const asText = (value) => (typeof value === "string" ? value : indented(value));
const answerLabel = (value) => (typeof value === "boolean" ? (value ? "Yes" : "No") : asText(value));
const revealed = (text) => text.replace(UNSEEN, (mark) => `\\u{${mark.codePointAt(0).toString(16)}}`);

/** A call's arguments by name. What a person approves is all there to be seen. */
function argumentList(given) {
  const row = ([name, value]) => [
    element("dt", {}, revealed(name)),
    element("dd", { class: value && typeof value === "string" ? null : "json" }, revealed(asText(value) || '""')),
  ];
  const rows = Object.entries(given).map(row);
  return rows.length > 0 && element("dl", { class: "arguments" }, rows);
}

const variantsOf = (schema) => schema?.anyOf ?? schema?.oneOf ?? [schema ?? {}];
const typesOf = (schema) => variantsOf(schema).flatMap((variant) => variant.type ?? []);

/** Every value that a schema allows, if they can be listed. */
function choicesOf(schema) {
  const listed = variantsOf(schema).map((one) => one.enum ?? { boolean: [true, false], null: [null] }[one.type]);
  return listed.every(Boolean) ? listed.flat() : null;
}

/** A labelled control for one value. Its `read` throws an Error that tells the person what to mend. */
function valueField(label, schema, value) {
  const choices = choicesOf(schema);
  const { control, read } = choices ? choiceControl(choices, value) : textControl(label, typesOf(schema), value);
  const first = control.value;
  control.ariaLabel = label;
  return {
    node: element("label", { title: schema?.description }, element("span", {}, label), control),
    read,
    isChanged: () => control.value !== first,
  };
}

function choiceControl(choices, value) {
  const values = choices.includes(value) ? choices : [value, ...choices];
  const control = element("select", {}, values.map((each) => element("option", {}, asText(each))));
  control.selectedIndex = values.indexOf(value);
  return { control, read: () => values[control.selectedIndex] };
}

/** Text is written as it is, and anything else as JSON. Where null is allowed, nothing means that. */
function textControl(label, types, value) {
  const isText = typeof value === "string" || types.filter((type) => type !== "null").join() === "string";
  const isNullable = types.includes("null");
  const placeholder = isNullable ? "null" : isText ? null : types.join(" or ") || "JSON";
  const control = element("textarea", { rows: 1, placeholder, class: isText ? null : "json", spellcheck: isText });
  control.value = value == null ? "" : asText(value);
  function read() {
    if (isNullable && !control.value) return null;
    if (isText) return control.value;
    try {
      JSON.parse(control.value);
    } catch {
      control.focus();
      throw new Error(`${label} takes ${/^(integer|number)/.test(types) ? "a number" : "JSON"}.`);
    }
    return parseJson(`[${control.value}]`)[0]; // In brackets, a long number keeps its digits.
  }
  return { control, read };
}

/** A field for each property. Its `read` gives those that a person changed. */
function objectFields(schema, given) {
  const properties = new Map(Object.entries(schema?.properties ?? {}));
  const values = new Map(Object.entries(given));
  const names = new Set([...values.keys(), ...properties.keys()]);
  const fields = [...names].map((name) => [name, valueField(name, properties.get(name), values.get(name))]);
  const changed = () => fields.filter(([, field]) => field.isChanged());
  return {
    node: fields.map(([, field]) => field.node),
    read: () => Object.fromEntries(changed().map(([name, field]) => [name, field.read()])),
  };
}
