// Numbers and times in words. A value that is not known is a dash.

export const UNKNOWN = "–";

const known = (format) => (value) => (value == null ? UNKNOWN : format(value));

export const count = known((number) => Math.round(number).toLocaleString("en"));
export const percent = known((share) => `${Math.round(share * 100)}%`);
export const noun = (number, name) => (Math.round(number) === 1 ? name : `${name}s`);
export const counted = (number, name) => `${count(number)} ${noun(number, name)}`;

const UNITS = [["days", 86400, 2], ["h", 3600, 2], ["min", 60, 2], ["s", 1, 0.1], ["ms", 0.001, 0]];

// The unit in which a length of time reads best, and its seconds.
export function unitOf(seconds) {
  return UNITS.find(([, length, least]) => seconds >= least * length);
}

export const duration = known((seconds) => {
  if (seconds <= 0) return "0 s";
  const [unit, length] = unitOf(seconds);
  const value = seconds / length;
  return `${value < 10 ? Number(value.toFixed(1)) : Math.round(value)} ${unit}`;
});

// For a time that is counting up or down, where tenths of a second would only flicker.
export const elapsed = known((seconds) => duration(Math.round(seconds)));

// `now` is the service's clock in Unix seconds: the browser's may be wrong.
export function relative(time, now) {
  if (!time) return UNKNOWN;
  const ahead = Date.parse(time) / 1000 - now;
  return ahead >= 0.5 ? `in ${elapsed(ahead)}` : `${elapsed(-ahead)} ago`;
}

// In the viewer's time zone, with the date unless it is today.
export function moment(time) {
  const date = new Date(time);
  const today = date.toDateString() === new Date().toDateString();
  const day = today ? "" : `${date.toLocaleDateString("en-GB", { day: "numeric", month: "short" })} `;
  return day + date.toLocaleTimeString("en-GB");
}
