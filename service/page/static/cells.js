// The fleet of cells: its counts, the bursts that are coming, and the list.

import { choose, chosen, linkTo, onChoice } from "./address.js";
import { call } from "./api.js";
import { onView } from "./cell_panel.js";
import { byId, element, showCount, update } from "./dom.js";
import { UNKNOWN, count, counted, elapsed, noun, percent } from "./format.js";
import { Listing } from "./listing.js";
import { column, showRows } from "./rows.js";
import { Watch } from "./watch.js";

let listed = [];
let open = null;

function state(cell) {
  if (cell.status === "stale") return column("warning", `silent ${elapsed(cell.silent_s)}`);
  return cell.flag ? column("danger", "flagged") : column("muted", cell.status);
}

// The open cell's row is drawn from the panel's answer, so that the two never differ.
function showList() {
  const row = (cell) => ({
    key: cell.cell_id,
    current: cell.cell_id === chosen("cell"),
    columns: [
      column("", linkTo("cell", cell.cell_id)),
      state(cell),
      column(cell.flag ? "number danger" : "number", cell.status === "stale" ? UNKNOWN : percent(cell.probability)),
    ],
  });
  showRows(byId("cell-rows"), listed.map((cell) => row(cell.cell_id === open?.cell_id ? open : cell)));
}

function showWrong({ total, flagged, silent, worst }) {
  update(byId("totals"), `${counted(total, "cell")}, ${count(flagged)} flagged, ${count(silent)} silent`);
  showCount(byId("count-flagged"), flagged, `${noun(flagged, "cell")} flagged for congestion`);
  showCount(byId("count-silent"), silent, `silent ${noun(silent, "cell")}`);
  update(byId("flagged-names"), ...worst.map((id) => element("li", {}, linkTo("cell", id))));
}

function showComing({ bursts, expecting }) {
  const row = (burst) => ({
    key: burst.cell_id,
    columns: [
      column("", linkTo("cell", burst.cell_id)),
      column("number", burst.starts_in_s > 0 ? `in ${elapsed(Math.ceil(burst.starts_in_s))}` : "now"),
      column("number", percent(burst.probability)),
    ],
  });
  showRows(byId("burst-rows"), bursts.map(row));
  byId("bursts").hidden = !expecting;
  const later = expecting > bursts.length ? `And ${count(expecting - bursts.length)} more after these.` : "";
  update(byId("bursts-note"), expecting ? later : "No cell expects a burst. Each learns its own once they recur.");
}

function show(fleet) {
  listed = fleet.cells;
  if (chosen("cell") === null && listed.length) choose("cell", listed[0].cell_id);
  showWrong(fleet);
  showComing(fleet);
  showList();
  listing.showExtent(listed.length, fleet.matching);
  listing.showEmpty(fleet.total === 0 && fleet.store === "up");
}

const listing = new Listing("cells", () => watch.refresh());
const watch = new Watch("cells", 500, () => call("live/ranking", { query: listing.query }), show);

onChoice("cell", showList);
onView((view) => {
  open = view;
  showList();
});
