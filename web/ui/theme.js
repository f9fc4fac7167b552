// Light or dark: as the system is, until the reader chooses.

const KEY = "tensorprobe-theme";
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
let chosen = "";

function apply() {
  document.documentElement.dataset.theme = chosen || (prefersDark.matches ? "dark" : "light");
}

export function startTheme() {
  try {
    chosen = localStorage.getItem(KEY) ?? "";
  } catch {
    // Some browsers give files no storage. The choice then lasts as long as the page.
  }
  prefersDark.addEventListener("change", apply);
  apply();
}

export function switchTheme() {
  chosen = document.documentElement.dataset.theme === "dark" ? "light" : "dark";
  apply();
  try {
    localStorage.setItem(KEY, chosen);
  } catch {
    // As above.
  }
}
