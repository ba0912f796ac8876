// The open cell: its state, its lead-up and forecast, and its past episodes.

import { chosen, onChoice } from "./address.js";
import { call } from "./api.js";
import { drawChart } from "./chart.js";
import { byId, showFacts, update } from "./dom.js";
import { UNKNOWN, count, duration, elapsed, moment, percent } from "./format.js";
import { column, showRows } from "./rows.js";
import { Watch } from "./watch.js";

const SHOWN_EPISODES = 5;
const LATE_AFTER_S = 3;

let tellView = () => {};
// The listener is given each answer, and null when there is none.
export const onView = (listener) => (tellView = listener);

function congestion({ flag, starts_in_s }) {
  if (!flag) return ["not expected"];
  return [starts_in_s === null ? "flagged" : starts_in_s > 0 ? `in ${duration(starts_in_s)}` : "now", "danger"];
}

function advice({ advice }) {
  if (!advice) return "not asked for";
  const { pass_probability, time_s, backoff_ms } = advice;
  const barring = pass_probability < 1 ? `pass ${percent(pass_probability)}, bar ${time_s} s` : "no barring";
  return [pass_probability != null && barring, backoff_ms != null && `backoff ${count(backoff_ms)} ms`]
    .filter(Boolean)
    .join(", ");
}

function nextBurst({ recurring }) {
  if (!recurring) return ["Next burst", "none expected"];
  const { starts_in_s, period_s, duration_s, probability } = recurring;
  return [
    `Next burst: ${duration(duration_s)} long, every ${duration(period_s)}`,
    starts_in_s > 0 ? `in ${elapsed(Math.ceil(starts_in_s))}, ${percent(probability)} likely` : "under way",
  ];
}

function facts(view) {
  const risk = `Risk within ${duration(view.horizon_s)}`;
  if (view.status === "stale") {
    const withdrawn = ["Congestion", risk, "Advice", "Next burst"].map((term) => [term, UNKNOWN, "muted"]);
    return [["State", `no data for ${elapsed(view.silent_s)}`, "warning"], ...withdrawn];
  }
  const age = view.silent_s >= LATE_AFTER_S ? `, as of ${elapsed(view.silent_s)} ago` : "";
  return [
    ["State", view.status + age + (view.durable ? "" : ", not stored")],
    ["Congestion", ...congestion(view)],
    [risk, percent(view.probability), view.flag ? "danger" : ""],
    ["Advice", advice(view)],
    nextBurst(view),
  ];
}

function showChart({ lead_up, forecast, horizon_s, preambles, silent_s }) {
  const ahead = (name) => forecast.map((point) => [point.at_s, point[name]]);
  drawChart(byId("cell-chart"), {
    label: `Occupied preambles a slot, of ${preambles}`,
    lines: {
      ...(forecast && { band: [...ahead("upper"), ...ahead("lower").reverse()], forecast: ahead("occupied") }),
      past: lead_up.map((point) => [point.at_s, point.occupied]),
    },
    zero: silent_s >= LATE_AFTER_S ? "last data" : "now",
    pastS: -lead_up[0].at_s,
    aheadS: forecast ? horizon_s : 0,
    top: preambles,
    tick: String,
  });
  byId("cell").classList.toggle("no-forecast", !forecast);
}

function showEpisodes({ events }) {
  const row = ({ id, time, data }) => ({
    key: id,
    columns: [
      column("", moment(time), data.cause === "cleared" ? "" : ", when data stopped"),
      column("number", duration(data.duration_s)),
      column("number", percent(data.peak_probability)),
      column("number", percent(data.peak_occupied_share)),
    ],
  });
  showRows(byId("episode-rows"), events.map(row));
  [byId("episodes").hidden, byId("no-episodes").hidden] = [!events.length, events.length > 0];
}

function show(view) {
  showFacts(byId("cell-facts"), facts(view));
  showChart(view);
  tellView(view);
}

async function readView() {
  try {
    return chosen("cell") && (await call("live/cell", { query: { cell_id: chosen("cell") } }));
  } catch (error) {
    tellView(null);
    throw error;
  }
}

function readEpisodes() {
  const query = { subject: chosen("cell"), type: "congestion.ended", limit: SHOWN_EPISODES };
  return query.subject && call("live/events", { query });
}

const watches = [new Watch("cell", 250, readView, show), new Watch("episodes", 2000, readEpisodes, showEpisodes)];

const showName = () => update(byId("cell-name"), chosen("cell") ?? "");
showName();
onChoice("cell", () => {
  showName();
  for (const watch of watches) watch.restart();
});
