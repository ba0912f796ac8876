// What timing advance has been asked and how that turned out, and a form that tries it.

import { Refusal, call } from "./api.js";
import { byId, showFacts } from "./dom.js";
import { count, percent } from "./format.js";
import { Watch } from "./watch.js";

const share = (part, whole) => (whole ? `${count(part)} of ${count(whole)} (${percent(part / whole)})` : "none yet");

function show(tally) {
  const idle = !tally.predictions && !tally.observations;
  byId("timing-advance").querySelector(".hint").hidden = !idle;
  byId("ta-facts").hidden = idle;
  showFacts(byId("ta-facts"), [
    ["Predictions", count(tally.predictions)],
    ["Verdicts that the held TA is valid", share(tally.held_valid, tally.held_valid + tally.held_invalid)],
    ["Observations", count(tally.observations)],
    ["Misses, of predictions then observed", share(tally.missed, tally.checked)],
    ["Called valid, then found wrong", share(tally.wrongly_valid, tally.checked_valid)],
  ]);
}

const watch = new Watch("timing-advance", 2000, () => call("live/timing-advance"), show);

async function predict(form) {
  const number = (name) => (form.get(name) === "" ? undefined : Number(form.get(name)));
  const held = { ta_index: number("held"), rsrp_dbm: number("then"), age_s: number("age") };
  const history = held.ta_index === undefined ? [] : [held];
  const body = { rsrp_dbm: number("rsrp"), history, scs_khz: number("scs"), cell_radius_m: number("radius") };
  const answer = await call("ta/predict", { body });
  const advice = `Use TA ${answer.ta_index} (about ${count(answer.distance_m)} m), right with ${percent(answer.confidence)} confidence.`;
  if (!history.length) return advice;
  const verdict = answer.held_ta_valid ? "accepted" : "refused";
  return `${advice} The held TA is ${verdict}: ${percent(answer.held_ta_valid_probability)} likely to be valid, where ${percent(answer.valid_threshold)} is asked for.`;
}

byId("ta-form").addEventListener("submit", async (event) => {
  event.preventDefault();
  const say = (textContent, className) => Object.assign(byId("ta-answer"), { textContent, className });
  try {
    say(await predict(new FormData(event.target)), "");
    watch.refresh();
  } catch (error) {
    say(error instanceof Refusal ? error.message : "The service is not answering.", "danger");
  }
});
