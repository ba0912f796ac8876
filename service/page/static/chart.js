// A line chart over time in SVG, coloured by the style sheet.

import { unitOf } from "./format.js";

const [HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [210, 52, 32, 10, 24];
const TICK_PX = 64;

function svg(tag, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return node;
}

// The least of 1, 2 and 5 times a power of ten that is at least `value`.
export function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 5, 10].find((factor) => factor * power >= value) * power;
}

// An SVG path through [x, y] points. It breaks where y is null, and a lone point is a dot.
function through(points, x, y) {
  const step = ([at, value], index) => {
    if (value === null) return "";
    const place = `${x(at).toFixed(1)},${y(value).toFixed(1)}`;
    return points[index - 1]?.[1] == null ? `M${place}h0` : `L${place}`;
  };
  return points.map(step).join("");
}

// Round times between 0 and `seconds`, each with its label.
function ticks(seconds, widthPx) {
  const [unit, length] = unitOf(Math.abs(seconds));
  const span = Math.abs(seconds) / length;
  const every = roundUp(span / Math.max(1, widthPx / TICK_PX));
  return Array.from({ length: Math.floor(span / every + 1e-9) }, (_, index) => {
    const value = Number(((index + 1) * every).toPrecision(3));
    return [Math.sign(seconds) * value * length, `${seconds > 0 ? "+" : "−"}${value} ${unit}`];
  });
}

// `lines` map a CSS class to [seconds, value] points, and `zero` names second 0. The time ahead
// is far shorter than the time past, so it is stretched over a shaded quarter of the width.
export function drawChart(container, { label, lines, zero, pastS, aheadS = 0, top, tick }) {
  const width = container.clientWidth;
  const aheadPx = aheadS ? (width - LEFT - RIGHT) / 4 : 0;
  const zeroPx = width - RIGHT - aheadPx;
  const x = (seconds) => zeroPx + seconds * (seconds > 0 ? aheadPx / aheadS : (zeroPx - LEFT) / pastS);
  const y = (value) => HEIGHT - BOTTOM - (Math.min(value, top) / top) * (HEIGHT - TOP - BOTTOM);

  const root = svg("svg", { width, height: HEIGHT, role: "img", "aria-label": label });
  root.append(svg("rect", { x: zeroPx, y: TOP, width: aheadPx, height: y(0) - TOP }));
  for (const [seconds, text] of [...ticks(-pastS, zeroPx - LEFT), [0, zero], ...(aheadS ? ticks(aheadS, aheadPx) : [])]) {
    root.append(svg("path", { class: "grid", d: `M${x(seconds)},${TOP}V${y(0)}` }));
    root.append(svg("text", { x: x(seconds), y: HEIGHT - 6, "text-anchor": "middle" }, text));
  }
  for (const value of [0, top / 2, top]) {
    root.append(svg("path", { class: "grid", d: `M${LEFT},${y(value)}H${width - RIGHT}` }));
    root.append(svg("text", { x: LEFT - 6, y: y(value) + 4, "text-anchor": "end" }, tick(value)));
  }
  for (const [kind, points] of Object.entries(lines)) root.append(svg("path", { class: kind, d: through(points, x, y) }));
  container.replaceChildren(root);
}
