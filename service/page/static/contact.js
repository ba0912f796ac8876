// The header's word on whether the page is live, and the form that asks for a key.

import { call, key, setKey, unansweredMs } from "./api.js";
import { byId, update } from "./dom.js";
import { elapsed } from "./format.js";
import { Watch, refusals, stopAll, withdrawAll } from "./watch.js";

const LOST_AFTER_MS = 3000;
let store = null;
let late = false;

function say(text, tone) {
  update(byId("contact"), text);
  byId("contact").className = tone;
}

function showContact() {
  // Late at two looks running, so that a pause of the browser's own is not blamed on the service.
  const wasLate = late;
  late = unansweredMs() > LOST_AFTER_MS;
  if (late && wasLate) {
    say(`Lost contact with the service: no answer for ${elapsed(unansweredMs() / 1000)}`, "danger");
    withdrawAll();
  } else if (store === "away") {
    say("The store is away: only this replica's cells are shown", "warning");
  } else if (store) {
    say("Live", "good");
  }
}

new Watch("contact", 1000, () => call("readyz"), (answer) => (store = answer.store));
setInterval(showContact, 250);

refusals.addEventListener("401", () => {
  stopAll();
  byId("content").hidden = byId("contact").hidden = true;
  byId("key-form").hidden = false;
  byId("key-refused").hidden = !key();
  byId("key").focus();
});

byId("key-form").addEventListener("submit", (event) => {
  event.preventDefault();
  setKey(byId("key").value);
  location.reload();
});
