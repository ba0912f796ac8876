// The form that tries /ta/predict.

byId("ta-form").onsubmit = async (event) => {
  event.preventDefault();
  const form = new FormData(event.target);
  const number = (name) => (form.get(name) === "" ? undefined : Number(form.get(name)));
  const held = { ta_index: number("held"), rsrp_dbm: number("then"), age_s: number("age") };
  const output = byId("ta-answer");
  try {
    const answer = await api("ta/predict", {
      rsrp_dbm: number("rsrp"),
      history: held.ta_index === undefined ? [] : [held],
      scs_khz: number("scs"),
      cell_radius_m: number("radius"),
    });
    const advice = `Use TA ${answer.ta_index} (about ${count(answer.distance_m)} m), right with ${percent(answer.confidence)} confidence.`;
    const verdict = answer.held_ta_valid ? "accepted" : "refused";
    const validity = ` The held TA is ${verdict}: ${percent(answer.held_ta_valid_probability)} likely to be valid, where ${percent(answer.valid_threshold)} is asked for.`;
    Object.assign(output, { textContent: advice + (held.ta_index === undefined ? "" : validity), className: "" });
  } catch (error) {
    Object.assign(output, { textContent: error.message, className: "danger" });
  }
};
