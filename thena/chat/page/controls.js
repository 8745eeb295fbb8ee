// Buttons and keys.

const COPIED_MS = 1500;

Object.assign(ICONS, {
  attach: "M13 7.5l-5 5a3.2 3.2 0 0 1-4.5-4.5l5.2-5.2a2.1 2.1 0 0 1 3 3L6.5 11A1 1 0 0 1 5 9.5L9.7 4.8",
  copy: "M5.5 5.5h8v8h-8zM10.5 3V2.5h-8v8H3",
  copied: "M3 8.5l3.5 3.5L13 4.5",
  menu: "M2.5 4h11M2.5 8h11M2.5 12h11",
  new: "M8 3v10M3 8h10",
});

const isTouchScreen = () => matchMedia("(pointer: coarse)").matches;

/** The second click of a double one is ignored, since by then another button may be in this place. */
const button = (label, onClick, kind) =>
  element("button", { type: "button", class: kind, onclick: ({ detail }) => void (detail < 2 && onClick()) }, label);

const iconButton = (label, name, onclick) =>
  element("button", { type: "button", class: `icon ${name}`, "aria-label": label, title: label, onclick }, icon(name));

function copyButton(label, text) {
  const made = iconButton(label, "copy", async () => {
    await navigator.clipboard.writeText(text);
    fill(made, icon("copied"));
    setTimeout(() => fill(made, icon("copy")), COPIED_MS);
  });
  return made;
}

/** Enter submits, unless Shift is held, it ends a composed character, or the keyboard has no Shift. */
const onEnter = (submit) => (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  if (isTouchScreen() && !event.ctrlKey && !event.metaKey) return;
  event.preventDefault();
  if (!event.repeat) submit(); // Or the press that opened a form would also send it.
};
