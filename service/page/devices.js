// The fleet in sum, and a few of its devices. Both read every device, so they refresh seldom.

const SHOWN_DEVICES = 8;

function fromNow(time) {
  if (!time) return "–";
  const seconds = (Date.parse(time) - Date.now()) / 1000;
  const units = { day: 86400, hour: 3600, minute: 60 };
  const [unit, length] = Object.entries(units).find(([, s]) => Math.abs(seconds) >= 2 * s) ?? ["second", 1];
  return new Intl.RelativeTimeFormat("en").format(Math.round(seconds / length), unit);
}

function deviceRow(device) {
  const row = element("tr", "");
  const due = fromNow(device.next_uplink?.time);
  row.append(
    element("td", device.device_id),
    device.overdue ? element("td", `overdue: ${due}`, "danger") : element("td", due),
    element("td", fromNow(device.last_uplink_at)),
    element("td", device.profile?.description ?? "–", "muted"),
  );
  for (const cell of row.cells) cell.title = cell.textContent;
  return row;
}

async function refreshDevices() {
  const load = await api("lorawan/load?hours=1");
  const any = Object.values(load.devices).some(Boolean);
  [byId("devices").hidden, byId("no-devices").hidden] = [!any, any];
  if (!any) return;
  for (const [status, number] of Object.entries(load.devices)) byId(`devices-${status}`).textContent = count(number);
  byId("devices-uplinks").textContent = count(load.uplinks);
  byId("devices-airtime").textContent = `${count(load.airtime_s)} s`;
  const list = async (overdue) => (await api(`devices?overdue=${overdue}&limit=${SHOWN_DEVICES}`)).devices;
  const devices = [...(load.devices.overdue ? await list(true) : []), ...(await list(false))];
  byId("device-rows").replaceChildren(...devices.slice(0, SHOWN_DEVICES).map(deviceRow));
}

poll(refreshDevices, 10000);
