// The box in which a message is written, with its files.

const MAX_FILE_BYTES = 20_000_000; // Together. As base64 they still fit the server's limit.

function makeComposer({ onSend, onStop, onProblem }) {
  let [media, state] = [[], "ready"];
  const field = element("textarea", { "aria-label": "Message", rows: 1 });
  const picker = element("input", { type: "file", multiple: "", hidden: "" });
  const files = element("div", { class: "files" });
  const [send, stop] = [button("Send", submit, "primary"), button("Stop", onStop)];
  const row = element("div", { class: "row" }, button("Attach", () => picker.click()), field, send, stop);

  function submit() {
    const prompt = { content: field.value.trim(), media };
    if (state !== "ready" || !(prompt.content || media.length)) return;
    field.value = "";
    hold([]);
    onSend(prompt);
  }

  function hold(held) {
    const chip = (file) => {
      const remove = button([attachment(file), "×"], () => hold(media.filter((kept) => kept !== file)));
      remove.ariaLabel = `Remove ${file.name}`;
      return remove;
    };
    fill(files, (media = held).map(chip));
  }

  async function attach(chosen) {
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
      const { name, size, type: media_type } = file;
      if (url && size) hold([...media, { name, size, media_type, data: url.slice(url.indexOf(",") + 1) }]);
      else onProblem(`${name} was not attached: it is empty or can't be read.`);
    }
  }

  function receive(event, { files: given }) {
    if (!given.length) return;
    event.preventDefault();
    attach([...given]);
  }

  field.onkeydown = onEnter(submit);
  field.onpaste = (event) => receive(event, event.clipboardData);
  document.ondragover = (event) => event.preventDefault();
  document.ondrop = (event) => receive(event, event.dataTransfer);
  picker.onchange = () => attach([...picker.files]).then(() => (picker.value = ""));

  return {
    node: element("div", { class: "composer panel" }, files, row, picker),
    focus: () => field.focus(),
    /** `state` is ready, streaming, or the status that keeps the thread busy. */
    become(next) {
      state = next;
      [send.hidden, stop.hidden] = [state === "streaming", state !== "streaming"];
      send.disabled = state !== "ready";
      field.placeholder = state === "paused" ? "Decide above to go on" : "Message";
    },
    /** Takes back a prompt that the thread did not take. */
    restore(prompt) {
      field.value = [prompt.content, field.value].filter(Boolean).join("\n");
      hold([...prompt.media, ...media]);
    },
  };
}
