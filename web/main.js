import { Report } from "web/data/report.js";
import { Store } from "web/state/store.js";
import { h } from "web/ui/dom.js";
import { startTheme } from "web/ui/theme.js";
import { Shell } from "web/views/shell.js";

/** @param {unknown} error */
function complain(error) {
  document.querySelector(".failure")?.remove();
  const cause = error instanceof Error ? error.message : String(error);
  const text = `Part of this report cannot be shown. The file may be damaged: ${cause}`;
  document.body.prepend(h("p", { class: "banner failure", role: "alert" }, text));
}

startTheme();
addEventListener("unhandledrejection", (event) => complain(event.reason));
addEventListener("error", (event) => event.error && complain(event.error));

const report = await Report.open();
const store = new Store(report);
const shell = new Shell(store);
const [target] = report.head.runs;
document.title = `${report.head.summary.verdict.replace("_", " ")}: ${target} – tensorprobe`;
document.getElementById("plain")?.replaceWith(...shell.elements);
store.drawWith((state) => shell.show(state));
