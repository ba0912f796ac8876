// What an empty section shows: a call to this very service that can be pasted into a shell.

import { key } from "./api.js";
import { byId, element } from "./dom.js";

const CALLS = {
  cells: ["cells/site-1/slots", { start_slot: 0, preambles: 54, occupied: [9, 11, 7] }],
  devices: ["devices/uplinks", { uplinks: [{ device_id: "meter-1", fcnt: 1, sf: 9, payload_bytes: 10 }] }],
  "timing-advance": ["ta/predict", { rsrp_dbm: -97.5, cell_radius_m: 2500 }],
};

const address = (path) => new URL(path, location.origin + location.pathname).href;

function command(path, body) {
  const authorization = key() ? ` -H "Authorization: Bearer $SLOTCAST_API_KEY"` : "";
  return `curl '${address(path)}'${authorization} -H 'Content-Type: application/json' -d '${JSON.stringify(body)}'`;
}

for (const [section, [path, body]] of Object.entries(CALLS)) {
  const code = element("code", {}, command(path, body));
  const copy = element("button", {}, "Copy");
  copy.addEventListener("click", () => {
    getSelection().selectAllChildren(code);
    navigator.clipboard?.writeText(code.textContent); // over plain HTTP it can only be selected
  });
  byId(section).querySelector(".hint").append(element("div", { className: "command" }, code, copy));
}
for (const code of document.querySelectorAll("code[data-path]")) code.textContent = address(code.dataset.path);
