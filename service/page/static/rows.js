// Tables that change under the viewer's hands, without losing a click or the keyboard's place.

import { element, update } from "./dom.js";

// Rows stay where they are between a press and its release.
let pressed = false;
addEventListener("pointerdown", (event) => (pressed = event.button === 0));
for (const end of ["pointerup", "pointercancel", "blur"]) addEventListener(end, () => (pressed = false));

export const column = (className, ...content) => element("td", { className }, ...content);

// Each row is { key, columns, current }.
export function showRows(body, rows) {
  if (pressed) return;
  const focused = body.contains(document.activeElement) ? document.activeElement : null;
  const present = new Map([...body.rows].map((row) => [row.dataset.key, row]));
  const nodes = rows.map(({ key, columns, current }) => {
    const node = present.get(key) ?? element("tr");
    node.dataset.key = key;
    node.ariaCurrent = current ? "true" : null;
    update(node, ...columns);
    return node;
  });
  if (nodes.length === present.size && nodes.every((node, index) => node === body.rows[index])) return;
  body.replaceChildren(...nodes);
  focused?.focus({ preventScroll: true });
}

document.addEventListener("keydown", (event) => {
  const row = event.target.closest("tbody tr");
  const next = { ArrowDown: row?.nextElementSibling, ArrowUp: row?.previousElementSibling }[event.key];
  if (!next) return;
  event.preventDefault();
  next.querySelector("a")?.focus();
});
