// The fleet of devices: its counts, its load in the next hour, and the list.

import { choose, chosen, linkTo, onChoice } from "./address.js";
import { call } from "./api.js";
import { stateOf } from "./device_panel.js";
import { byId, element, showCount, update } from "./dom.js";
import { count, counted, duration, noun, relative } from "./format.js";
import { Listing } from "./listing.js";
import { column, showRows } from "./rows.js";
import { Watch } from "./watch.js";

let fleet = { devices: [] };

function showList() {
  const row = (device) => {
    const { device_id, name } = device;
    const [state, tone] = stateOf(device);
    const id = name ? element("small", { className: "name muted" }, device_id) : "";
    return {
      key: device_id,
      current: device_id === chosen("device"),
      columns: [
        column("", linkTo("device", device_id, name || device_id), id),
        column(tone || "muted", state),
        column("number", relative(device.last_uplink_at, fleet.now)),
      ],
    };
  };
  showRows(byId("device-rows"), fleet.devices.map(row));
}

function showLoad({ devices: { active, overdue, warming }, uplinks, airtime_s }) {
  const total = active + overdue + warming;
  update(byId("device-totals"), `${counted(total, "device")}, ${count(overdue)} overdue, ${count(warming)} too new to forecast`);
  showCount(byId("count-overdue"), overdue, `overdue ${noun(overdue, "device")}`);
  const airtime = airtime_s ? `, ${duration(airtime_s)} on air` : ""; // unknown without spreading factors
  update(byId("next-hour"), active ? `In the next hour, devices will send ${counted(uplinks, "uplink")}${airtime}.` : "");
  listing.showEmpty(total === 0 && !fleet.devices.length);
}

function show(answer) {
  fleet = answer;
  if (chosen("device") === null && fleet.devices.length) choose("device", fleet.devices[0].device_id);
  showLoad(fleet.load);
  showList();
  listing.showExtent(fleet.devices.length, fleet.more ? Infinity : fleet.devices.length);
}

const listing = new Listing("devices", () => watch.refresh());
const watch = new Watch("devices", 2000, () => call("live/devices", { query: listing.query }), show);

onChoice("device", showList);
