// What outlasts a visit: the choices in the address, and the theme.

const addressed = () => new URLSearchParams(location.hash.slice(1));

let addressRetry;

/** Puts `choices` in the address, without a new entry in the history. */
function setAddress(choices) {
  const hash = String(new URLSearchParams(choices));
  clearTimeout(addressRetry);
  try {
    history.replaceState(null, "", hash ? `#${hash}` : location.href.split("#")[0]);
  } catch {
    // A browser refuses too many changes in a row, as from a key that is held down.
  }
  if (String(addressed()) !== hash) addressRetry = setTimeout(() => setAddress(choices), 1000);
}

/** A browser may forbid its `storage`, and the page then forgets. */
function recall(storage, key) {
  try {
    return window[storage].getItem(`thena ${key}`);
  } catch {
    return null;
  }
}

function remember(storage, key, value) {
  try {
    window[storage].setItem(`thena ${key}`, value);
  } catch {}
}

function useTheme(theme) {
  if (theme !== "dark" && theme !== "light") return;
  document.documentElement.dataset.theme = theme;
  remember("localStorage", "theme", theme);
}

function switchTheme() {
  const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  useTheme((document.documentElement.dataset.theme ?? preferred) === "dark" ? "light" : "dark");
}

// Firefox gives each file a storage of its own, so a link takes the theme along.
addEventListener("click", ({ target }) => {
  const [link, { theme }] = [target.closest("a[href]"), document.documentElement.dataset];
  if (link?.protocol === "file:" && theme) link.hash = `theme=${theme}`;
});
useTheme(addressed().get("theme") ?? recall("localStorage", "theme"));
if (addressed().has("theme")) setAddress([...addressed()].filter(([key]) => key !== "theme"));
addEventListener("pageshow", () => useTheme(recall("localStorage", "theme")));
