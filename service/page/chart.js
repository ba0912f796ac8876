// One series of one cell: the past on the left of "now", the forecast on the right.

const PAST_SLOTS = 2400;
const AHEAD_SLOTS = 400;

function svg(tag, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return node;
}

// `views` are the answers seen so far, oldest first.
function chart(name, views, width) {
  const [height, left, top, bottom] = [190, 28, 22, 20];
  const view = views.at(-1);
  const highest = Math.max(4, ...view.forecast[`${name}_upper`], ...views.map((v) => Math.max(...v.recent[name])));
  const ceiling = Math.min(view.preambles, Math.ceil(highest / 10) * 10);
  const x = (slot) => left + ((slot - view.next_slot + PAST_SLOTS) / (PAST_SLOTS + AHEAD_SLOTS)) * (width - left - 14);
  const y = (value) => height - bottom - (Math.min(value, ceiling) / ceiling) * (height - top - bottom);
  const points = (start, values) =>
    values.flatMap((value, i) => (x(start + i) < left ? [] : `${x(start + i).toFixed(1)},${y(value).toFixed(1)}`));
  const path = (kind, lines) =>
    svg("path", { class: kind, d: lines.filter((line) => line.length).map((line) => `M${line.join(" ")}`).join("") });

  const root = svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `${name} preambles` });
  root.append(svg("text", { x: 0, y: 12 }, `${name} preambles, of ${view.preambles}`));
  for (const value of [0, ceiling / 2, ceiling]) {
    root.append(path("grid", [[`${left},${y(value)}`, `${width - 14},${y(value)}`]]));
    root.append(svg("text", { x: left - 5, y: y(value) + 4, "text-anchor": "end" }, value));
  }
  for (let slots = -PAST_SLOTS; slots <= AHEAD_SLOTS; slots += AHEAD_SLOTS) {
    const at = x(view.next_slot + slots);
    const label = slots ? `${slots > 0 ? "+" : "−"}${(Math.abs(slots) * view.slot_ms) / 1000} s` : "now";
    root.append(path("grid", [[`${at},${top}`, `${at},${height - bottom}`]]));
    root.append(svg("text", { x: at, y: height - 4, "text-anchor": "middle" }, label));
  }

  const ahead = (key) => points(view.next_slot, view.forecast[key]);
  const earlier = views.map((v) => {
    const slots = v.recent[name].length;
    const elapsed = Math.min(2 * slots, view.next_slot - v.next_slot);
    return points(v.next_slot + slots, v.forecast[name].slice(slots, elapsed));
  });
  root.append(
    path("counts", views.map((v) => points(v.next_slot - v.recent[name].length, v.recent[name]))),
    path("earlier", earlier),
    path("band", [[...ahead(`${name}_upper`), ...ahead(`${name}_lower`).reverse()]]),
    path("forecast", [ahead(name)]),
  );
  return root;
}
