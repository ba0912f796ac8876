// The ranking, and the chosen cell. The service keeps only a cell's last update, so the
// history on show is gathered here while the page is open.

let chosen = new URLSearchParams(location.search).get("cell");
let views = [];

function choose(cellId) {
  if (cellId === chosen) return;
  [chosen, views] = [cellId, []];
  history.replaceState(null, "", `?${new URLSearchParams({ cell: cellId })}`);
  for (const row of byId("cell-rows").rows) row.classList.toggle("chosen", row.cells[0].textContent === cellId);
}

function cellRow(cell) {
  const row = element("tr", "", cell.cell_id === chosen ? "chosen" : "");
  const risk = element("td", percent(cell.probability), cell.flag ? "number danger" : "number");
  row.append(element("td", cell.cell_id), element("td", cell.status, "muted"), risk);
  row.title = cell.cell_id;
  // The rows are redrawn as risks change, so a click's release may land on another.
  row.onpointerdown = () => choose(cell.cell_id);
  return row;
}

async function refreshRanking() {
  const { cells, total, flagged, store } = await api("live/ranking");
  if (chosen === null && cells.length) chosen = cells[0].cell_id;
  const scope = store === "up" ? "" : " (store away: this replica's only)";
  byId("totals").textContent = `${count(total)} cells, ${count(flagged)} flagged${scope}`;
  byId("cell-rows").replaceChildren(...cells.map(cellRow));
  byId("no-cells").hidden = total > 0;
}

function showFacts(view) {
  const { flag, probability, horizon_slots, starts_in_slots } = view.congestion;
  const seconds = (slots) => `${((slots * view.slot_ms) / 1000).toFixed(1)} s`;
  const { pass_probability, time_s } = view.advice;
  byId("cell-flag").textContent = !flag ? "not expected" : starts_in_slots ? `in ${seconds(starts_in_slots)}` : "now";
  byId("cell-flag").className = flag ? "danger" : "";
  byId("cell-horizon").textContent = `probability within ${seconds(horizon_slots)}`;
  byId("cell-probability").textContent = percent(probability);
  byId("advice-name").textContent = view.barring_told ? "barring advice" : "advice, if no barring is in force";
  byId("cell-advice").textContent = pass_probability < 1 ? `pass ${percent(pass_probability)}, wait ${time_s} s` : "no barring";
  byId("cell-status").textContent = view.status + (view.durable ? "" : ", not durable");
}

async function refreshCell() {
  const asked = chosen;
  if (asked === null) return;
  const view = await api(`live/cell?${new URLSearchParams({ cell_id: asked })}`).catch((error) => {
    if (error.status !== 404) throw error;
  });
  if (asked !== chosen) return;
  byId("cell-name").textContent = view ? asked : `${asked}: no such cell`;
  if (!view) {
    for (const fact of document.querySelectorAll("#cell dd")) Object.assign(fact, { textContent: "–", className: "" });
    byId("charts").replaceChildren();
    return;
  }
  showFacts(view);
  if (view.next_slot === views.at(-1)?.next_slot && byId("charts").firstChild) return;
  views = [...views.filter((v) => v.next_slot < view.next_slot && v.next_slot > view.next_slot - PAST_SLOTS), view];
  const width = byId("charts").clientWidth;
  byId("charts").replaceChildren(...Object.keys(view.recent).map((name) => chart(name, views, width)));
}

byId("find-form").onsubmit = (event) => {
  event.preventDefault();
  choose(byId("find").value);
};
poll(refreshRanking, 250);
poll(refreshCell, 200);
