// The key stays in memory: it fetches the document, and goes with each call that the user tries.
const form = document.querySelector("form");

async function open(key) {
  const headers = key ? { authorization: `Bearer ${key}` } : {};
  const response = await fetch("openapi.json", { headers });
  form.hidden = response.ok;
  if (!response.ok) {
    form.querySelector("p").textContent = key ? "That key was refused." : "";
    return;
  }
  const ui = SwaggerUIBundle({
    spec: await response.json(),
    dom_id: "#swagger-ui",
    validatorUrl: null,
    onComplete: () => key && ui.preauthorizeApiKey("key", key),
  });
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  open(form.querySelector("input").value.trim());
});
open("");
