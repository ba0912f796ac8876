// A section's list: its search box, its filters, and how much of it is shown.

import { choose, chosen, onChoice } from "./address.js";
import { byId, update } from "./dom.js";
import { count } from "./format.js";

const STEP_ROWS = 100;
const MAX_ROWS = 1000;
const TYPING_MS = 150;

// `name` is the section's id, and the address's parameter for its filter.
export class Listing {
  #section;
  #limit = STEP_ROWS;

  constructor(name, onChange) {
    this.name = name;
    this.#section = byId(name);
    const changed = () => {
      this.#limit = STEP_ROWS;
      this.#markFilter();
      onChange();
    };
    let typing;
    this.#part("input").addEventListener("input", () => {
      clearTimeout(typing);
      typing = setTimeout(changed, TYPING_MS);
    });
    this.#part(".more").addEventListener("click", () => {
      this.#limit = Math.min(2 * this.#limit, MAX_ROWS);
      onChange();
    });
    for (const button of this.#filters()) button.addEventListener("click", () => choose(name, button.value));
    // A count leads to all that it counted, whatever was being searched for.
    for (const link of document.querySelectorAll(`a[href^="?${name}="]`)) {
      link.addEventListener("click", () => (this.#part("input").value = ""));
    }
    onChoice(name, changed);
    this.#markFilter();
  }

  get query() {
    return { q: this.#part("input").value.trim(), show: this.#filter(), limit: this.#limit };
  }

  // `matching` may be Infinity, for more than were sent.
  showExtent(shown, matching) {
    const cut = shown < matching;
    const extent = `The first ${count(shown)}${Number.isFinite(matching) ? ` of ${count(matching)}` : ""}.`;
    const advice = shown >= MAX_ROWS ? " Search to find the others." : "";
    update(this.#part(".shown"), cut ? extent + advice : shown ? "" : "None match.");
    this.#part(".more").hidden = !cut || shown >= MAX_ROWS;
  }

  // An empty section shows how to fill it, in place of its list and panel.
  showEmpty(empty) {
    this.#part(".hint").hidden = !empty;
    this.#part(".browser").hidden = empty;
  }

  #part(selector) {
    return this.#section.querySelector(selector);
  }

  #filters() {
    return [...this.#section.querySelectorAll(".filters button")];
  }

  #filter() {
    return this.#filters().find((button) => button.value === chosen(this.name))?.value ?? "all";
  }

  #markFilter() {
    for (const button of this.#filters()) button.ariaPressed = button.value === this.#filter();
  }
}
