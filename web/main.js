import { Report } from "web/data/report.js";
import { Store } from "web/state/store.js";
import { showFailures } from "web/ui/failure.js";
import { startTheme } from "web/ui/theme.js";
import { Shell } from "web/views/shell.js";

startTheme();
showFailures();

const report = await Report.open();
const store = new Store(report);
const shell = new Shell(store);
const [target] = report.head.runs;
document.title = `${report.head.summary.verdict.replace("_", " ")}: ${target} – tensorprobe`;
document.getElementById("plain")?.replaceWith(...shell.elements);
store.drawWith((state) => shell.show(state));
