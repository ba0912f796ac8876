// The open device: when it sends, what it loses, and what it costs on air.

import { chosen, onChoice } from "./address.js";
import { call } from "./api.js";
import { drawChart, roundUp } from "./chart.js";
import { byId, showFacts, update } from "./dom.js";
import { UNKNOWN, duration, percent, relative, unitOf } from "./format.js";
import { Watch } from "./watch.js";

const STATES = { warming: "too new", joining: "only joining" };

export const stateOf = ({ status, overdue }) => [STATES[status] ?? status, overdue || status === "joining" ? "warning" : ""];

function facts(device, now) {
  const { next_uplink, sf, airtime_s, rssi_dbm, snr_db } = device;
  const signal = [rssi_dbm !== null && `${Math.round(rssi_dbm)} dBm`, snr_db !== null && `SNR ${Math.round(snr_db)} dB`];
  const due = next_uplink && Date.parse(next_uplink.time) / 1000 < now;
  return [
    ["State", ...stateOf(device)],
    ["Last heard", relative(device.last_uplink_at, now)],
    [due ? "Next uplink was due" : "Next uplink", relative(next_uplink?.time, now)],
    ["Interval", duration(device.mean_gap_s)],
    ["Loss", percent(device.loss_rate)],
    [sf ? `Airtime at SF${sf}` : "Airtime", airtime_s ? `${Math.round(airtime_s * 1000)} ms` : UNKNOWN],
    ["Signal", signal.filter(Boolean).join(", ") || UNKNOWN],
  ];
}

function showChart(times) {
  const gaps = times.slice(1).map((time, index) => [time - times.at(-1), time - times[index]]);
  byId("device").classList.toggle("no-chart", gaps.length < 2);
  if (gaps.length < 2) return;
  const longest = Math.max(1, ...gaps.map(([, gap]) => gap));
  const [unit, length] = unitOf(longest);
  drawChart(byId("device-chart"), {
    label: "Time between uplinks",
    lines: { past: gaps },
    zero: "last heard",
    pastS: Math.max(1, -gaps[0][0]),
    top: roundUp(longest / length) * length,
    tick: (seconds) => `${Number((seconds / length).toPrecision(3))} ${unit}`,
  });
}

function show({ device, uplink_times, now }) {
  update(byId("device-name"), device.name || device.device_id);
  const about = [device.name && device.device_id, device.application];
  update(byId("device-about"), about.filter(Boolean).join(" · "));
  showFacts(byId("device-facts"), facts(device, now));
  showChart(uplink_times);
  update(byId("device-profile"), device.profile ? `Nearest profile, fitted to other devices: ${device.profile.description}.` : "");
}

const read = () => chosen("device") && call("live/device", { query: { device_id: chosen("device") } });
const watch = new Watch("device", 2000, read, show);

const showName = () => update(byId("device-name"), chosen("device") ?? "");
showName();
onChoice("device", () => {
  showName();
  watch.restart();
});
