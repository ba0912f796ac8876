// Ids are users' text: they reach the page only through `textContent`.

const byId = (id) => document.getElementById(id);
const percent = (share) => `${Math.round(share * 100)}%`;
const count = (number) => Math.round(number).toLocaleString("en");

function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

async function api(path, body) {
  const key = sessionStorage.getItem("slotcast-key");
  const response = await fetch(path, {
    method: body ? "POST" : "GET",
    headers: { "content-type": "application/json", ...(key && { authorization: `Bearer ${key}` }) },
    body: JSON.stringify(body),
  });
  const locked = response.status === 401;
  byId("key-form").hidden = !locked;
  byId("content").hidden = locked;
  const answer = await response.json();
  if (response.ok) return answer;
  const refusedKey = key ? "That key was refused." : "";
  throw Object.assign(new Error(locked ? refusedKey : answer.error.message), { status: response.status });
}

// Refresh again and again, one call at a time, and not at all while the tab is hidden.
const problems = new Map();
async function poll(refresh, everyMs) {
  if (!document.hidden) {
    try {
      await refresh();
      problems.delete(refresh);
    } catch (error) {
      problems.set(refresh, error.status ? error.message : "The service is not answering.");
    }
    byId("problem").textContent = [...new Set(problems.values())].join(" ");
  }
  setTimeout(poll, everyMs, refresh, everyMs);
}

byId("key-form").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("slotcast-key", byId("key").value);
  location.reload();
};
