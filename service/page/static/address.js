// What is open and how the lists are filtered live in the address, so that any view can be shared.

import { byId, element } from "./dom.js";

const changes = new EventTarget();

export const chosen = (name) => new URLSearchParams(location.search).get(name);
export const onChoice = (name, listener) => changes.addEventListener(name, listener);

export function choose(name, value) {
  if (value === chosen(name)) return;
  const query = new URLSearchParams(location.search);
  query.set(name, value);
  history.replaceState(null, "", `?${query}`);
  changes.dispatchEvent(new Event(name));
}

// `kind` is "cell" or "device": both the address's parameter and the id of the panel.
export function linkTo(kind, id, text = id) {
  return element("a", { className: "name", href: `?${new URLSearchParams({ [kind]: id })}#${kind}` }, text);
}

// The page's own links change the view in place. In a new tab they work as any link does.
document.addEventListener("click", (event) => {
  const own = 'a[href^="?"]';
  const link = event.target.closest(own) ?? event.target.closest("tr")?.querySelector(own);
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const url = new URL(link.href);
  for (const [name, value] of url.searchParams) choose(name, value);
  const target = byId(url.hash.slice(1));
  // Beside its list a panel is in view already, and the keyboard should stay in the list.
  const [from, to] = [link.closest(".list"), target].map((node) => node?.getBoundingClientRect());
  if (from && from.right <= to.left) return;
  target.focus({ preventScroll: true });
  target.scrollIntoView();
});
