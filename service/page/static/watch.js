// Keeps parts of the page fresh, and withdraws what they show as soon as it cannot be.

import { Refusal } from "./api.js";
import { element, update } from "./dom.js";

const OVERDUE_MS = 5000;
const NO_ANSWER = "Not known: waiting for an answer.";
const watches = [];

export const withdrawAll = () => watches.forEach((watch) => watch.withdraw(NO_ANSWER));
export const stopAll = () => watches.forEach((watch) => watch.stop());
export const refusals = new EventTarget();

// Calls `read` again and again, and gives `show` the answer. It owns the elements whose
// data-source is `source`, and puts a notice in their place while it has nothing true to show.
export class Watch {
  #regions;
  #timer;
  #turn = 0;

  constructor(source, everyMs, read, show) {
    Object.assign(this, { everyMs, read, show });
    this.#regions = [...document.querySelectorAll(`[data-source="${source}"]`)];
    for (const region of this.#regions) region.prepend(element("p", { className: "notice" }));
    watches.push(this);
    document.addEventListener("visibilitychange", () => this.refresh());
    queueMicrotask(() => this.restart());
  }

  // For a new question, to which what is on show is no answer.
  restart() {
    this.withdraw("");
    this.refresh();
  }

  withdraw(reason) {
    for (const region of this.#regions) {
      region.classList.add("withdrawn");
      update(region.firstChild, reason);
    }
  }

  // An answer to a read that is under way is dropped: it may be to another question.
  stop() {
    clearTimeout(this.#timer);
    return ++this.#turn;
  }

  async refresh() {
    const turn = this.stop();
    if (document.hidden) return this.withdraw("");
    this.#timer = setTimeout(() => this.withdraw(NO_ANSWER), OVERDUE_MS);
    const { answer, error } = await Promise.resolve(this.read()).then(
      (answer) => ({ answer }),
      (error) => ({ error }),
    );
    if (turn !== this.#turn) return;
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.refresh(), this.everyMs);
    if (error instanceof Refusal) {
      this.withdraw(error.message[0].toUpperCase() + error.message.slice(1));
      refusals.dispatchEvent(new Event(error.status));
    } else if (error) {
      this.withdraw(NO_ANSWER);
    } else if (answer) {
      for (const region of this.#regions) region.classList.remove("withdrawn");
      this.show(answer);
    }
  }
}
