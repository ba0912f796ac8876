// What happened: the latest events, in words.

import { linkTo } from "./address.js";
import { call } from "./api.js";
import { byId, element } from "./dom.js";
import { duration, elapsed, moment, percent } from "./format.js";
import { column, showRows } from "./rows.js";
import { Watch } from "./watch.js";

const FIRST_EVENTS = 20;
const MAX_EVENTS = 1000;

// Each type's tone, and what follows the subject's name.
const WORDS = {
  "congestion.started": ["danger", () => "was flagged"],
  "congestion.ended": [
    "neutral",
    ({ cause, duration_s, peak_probability }) =>
      `${cause === "cleared" ? "cleared" : "broke off"} after a flag of ${duration(duration_s)}, peak ${percent(peak_probability)}`,
  ],
  "burst.expected": ["info", ({ starts_in_s }) => `had a burst announced ${elapsed(starts_in_s)} ahead`],
  "cell.silent": ["warning", () => "went silent"],
  "cell.back": ["good", ({ silent_s }) => `came back after ${elapsed(silent_s)}`],
  "device.overdue": ["warning", () => "became overdue"],
  "device.back": ["good", ({ silent_s }) => `was heard again after ${elapsed(silent_s)}`],
};

let limit = FIRST_EVENTS;

function row({ id, time, type, subject, data }) {
  const [tone, words] = WORDS[type] ?? ["neutral", () => type];
  const link = type.startsWith("device.") ? linkTo("device", subject, data.name || subject) : linkTo("cell", subject);
  const when = element("time", { dateTime: time, className: `dot ${tone}` }, moment(time));
  return { key: id, columns: [column("when", when), column("", link, ` ${words(data)}`)] };
}

function read() {
  const types = byId("event-types").value.split(" ").filter(Boolean);
  return call("live/events", { query: [["limit", limit], ...types.map((type) => ["type", type])] });
}

function show({ events }) {
  showRows(byId("event-rows"), events.map(row));
  byId("no-events").hidden = events.length > 0;
  byId("more-events").hidden = events.length < limit || limit === MAX_EVENTS;
}

const watch = new Watch("events", 1000, read, show);

byId("event-types").addEventListener("change", () => {
  limit = FIRST_EVENTS;
  watch.restart();
});
byId("more-events").addEventListener("click", () => {
  limit = Math.min(4 * limit, MAX_EVENTS);
  watch.refresh();
});
