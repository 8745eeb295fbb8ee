// The box in which a message is written, with its files.

const MAX_FILE_BYTES = 20_000_000; // Together. As base64 they still fit the server's limit.

/** A browser's guess at a rarer type varies by system. Without one, the server goes by the name. */
async function mediaTypeOf(file) {
  if (isPicture(file.type) || /^(text\/|application\/pdf$)/.test(file.type)) return file.type;
  const start = await file.slice(0, 4096).text();
  return /[\0\ufffd]/.test(start.slice(0, -1)) ? "" : "text/plain"; // The last character may be cut.
}

function makeComposer({ onSend, onStop, onProblem }) {
  let [media, state] = [[], "ready"];
  const field = element("textarea", { "aria-label": "Message", rows: 1 });
  const picker = element("input", { type: "file", multiple: "", hidden: "" });
  const files = element("div", { class: "files" });
  const [send, stop] = [button("Send", submit, "primary"), button("Stop", onStop, "stop")];
  const add = iconButton("Attach", "attach", () => picker.click());
  const row = element("div", { class: "row" }, add, field, send, stop);

  /** On a touch screen that would cover half of the page with a keyboard. */
  const focus = () => isTouchScreen() || field.focus();

  function submit() {
    const prompt = { content: field.value.trim(), media };
    if (state !== "ready" || !(prompt.content || media.length)) return;
    field.value = "";
    hold([]);
    onSend(prompt);
  }

  function hold(held) {
    const chip = (file) => {
      const remove = button([attachment(file), "×"], () => {
        hold(media.filter((kept) => kept !== file));
        focus();
      });
      remove.ariaLabel = `Remove ${file.name}`;
      return remove;
    };
    fill(files, (media = held).map(chip));
  }

  async function attach(chosen) {
    onProblem("");
    for (const file of chosen) {
      if (media.reduce((sum, held) => sum + held.size, file.size) > MAX_FILE_BYTES) {
        onProblem(`${file.name} was not attached: the files of a message may have 20 MB together.`);
        continue;
      }
      const url = await new Promise((resolve) => {
        const reader = new FileReader();
        reader.onloadend = () => resolve(reader.result);
        reader.readAsDataURL(file);
      });
      const { name, size } = file;
      if (!url || !size) {
        onProblem(`${name} was not attached: it is empty or can't be read.`);
        continue;
      }
      const media_type = await mediaTypeOf(file);
      hold([...media, { name, size, media_type, data: url.slice(url.indexOf(",") + 1) }]);
    }
    focus();
  }

  function receive(event, { files: given }) {
    if (!given.length) return;
    event.preventDefault();
    attach([...given]);
  }

  field.onkeydown = onEnter(submit);
  // A spreadsheet puts a picture of its cells beside their text, and the text is what is meant.
  field.onpaste = (event) => {
    const { types, files: given } = event.clipboardData;
    if (!(types.includes("text/plain") && types.includes("text/html"))) receive(event, { files: given });
  };
  document.ondragover = (event) => {
    if (event.dataTransfer.types.includes("Files")) event.preventDefault();
  };
  document.ondrop = (event) => receive(event, event.dataTransfer);
  picker.onchange = () => attach([...picker.files]).then(() => (picker.value = ""));

  return {
    node: element("div", { class: "composer panel" }, files, row, picker),
    focus,
    /** Whether the keyboard is here with nothing to lose, or is nowhere. */
    isIdle: () => document.activeElement === document.body || (document.activeElement === field && !field.value),
    /** `state` is ready, streaming, or the status that keeps the thread busy. */
    become(next) {
      state = next;
      if (document.activeElement === stop && state !== "streaming") focus();
      [send.hidden, stop.hidden] = [state === "streaming", state !== "streaming"];
      send.disabled = state !== "ready";
      field.placeholder = state === "paused" ? "Decide above first" : "Message";
    },
    /** Takes back a prompt that the thread did not take. */
    restore(prompt) {
      field.value = [prompt.content, field.value].filter(Boolean).join("\n");
      hold([...prompt.media, ...media]);
    },
  };
}
