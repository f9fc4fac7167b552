import { h } from "web/ui/dom.js";

/** @param {unknown} error */
function complain(error) {
  document.querySelector(".failure")?.remove();
  const cause = error instanceof Error ? error.message : String(error);
  const text = `Part of this report cannot be shown. The file may be damaged: ${cause}`;
  document.body.prepend(h("p", { class: "banner failure", role: "alert" }, text));
}

/** From now on, an error shows as a banner. */
export function showFailures() {
  addEventListener("unhandledrejection", (event) => complain(event.reason));
  addEventListener("error", (event) => event.error && complain(event.error));
}
