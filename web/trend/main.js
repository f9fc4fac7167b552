import { Trend } from "web/trend/data.js";
import { Page } from "web/trend/page.js";
import { Store } from "web/trend/store.js";
import { showFailures } from "web/ui/failure.js";
import { startTheme } from "web/ui/theme.js";

startTheme();
showFailures();

const trend = await Trend.open();
const store = new Store(trend);
const page = new Page(store);
const { verdict, runs } = trend.head.summary;
document.title = `${verdict.replace("_", " ")}: ${runs[0].path} – tensorprobe trend`;
document.getElementById("plain")?.replaceWith(...page.elements);
store.drawWith(() => page.show());
