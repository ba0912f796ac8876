// Calls to the service with the viewer's key, and whether the service is answering them.

const KEY = "slotcast-key";
const TIMEOUT_MS = 15000;

export const key = () => sessionStorage.getItem(KEY);
export const setKey = (text) => sessionStorage.setItem(KEY, text);

// A refusal by the service itself, as against a proxy's error or no answer at all.
export class Refusal extends Error {
  constructor({ message, status }) {
    super(message);
    this.status = status;
  }
}

// Counted from the first call that no answer has followed, so a tab that slept has not waited.
let waitingSince = null;
export const unansweredMs = () => (waitingSince === null ? 0 : performance.now() - waitingSince);
document.addEventListener("visibilitychange", () => (waitingSince = null));

export async function call(path, { query = [], body } = {}) {
  waitingSince ??= performance.now();
  const search = new URLSearchParams(query).toString();
  const response = await fetch(search ? `${path}?${search}` : path, {
    method: body ? "POST" : "GET",
    headers: {
      ...(body && { "content-type": "application/json" }),
      ...(key() && { authorization: `Bearer ${key()}` }),
    },
    body: JSON.stringify(body),
    cache: "no-store",
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  const answer = await response.json();
  if (!response.ok && !answer.error?.code) throw new Error(`status ${response.status}`);
  waitingSince = null;
  if (response.ok) return answer;
  throw new Refusal(answer.error);
}
