// Taking a closer look at a document or a picture.

/** Saves base64 `data` under a type that no browser shows or runs. */
function save(name, data) {
  const characters = atob(data);
  const bytes = new Uint8Array(characters.length).map((_, index) => characters.charCodeAt(index));
  const href = URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" }));
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** Shows a picture over the page. A click on it switches between fitting and its own size. */
function enlarge(src) {
  const onclick = ({ target }) => target.classList.toggle("whole");
  const picture = element("img", { src, alt: "The image, enlarged", onclick });
  const dialog = element(
    "dialog",
    {
      onclick: ({ target }) => target === picture || dialog.close(),
      onclose: () => dialog.remove(),
    },
    element("button", {}, "Close"),
    picture,
  );
  document.body.append(dialog);
  dialog.showModal();
}
