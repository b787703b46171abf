// Numbers, times and names as people read them.

const NONE = "–";

export function figure(value) {
  if (!Number.isFinite(value)) return NONE;
  const size = Math.abs(value);
  if (size >= 1e7 || (size > 0 && size < 1e-3)) return Number(value.toPrecision(2)).toExponential();
  return size >= 1000 ? Math.round(value).toLocaleString("en") : String(Number(value.toPrecision(3)));
}

export const signed = (value) => (value > 0 ? "+" : "") + figure(value);

export const percent = (share) => (Number.isFinite(share) ? `${Number((100 * share).toPrecision(3))}%` : NONE);

export function duration(seconds) {
  if (!Number.isFinite(seconds)) return NONE;
  if (seconds < 0.9995) return `${Math.round(1000 * seconds)} ms`;
  if (seconds < 100) return `${seconds.toFixed(1)} s`;
  return seconds < 6000 ? `${(seconds / 60).toFixed(1)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

export const clock = (millis) => new Date(millis).toLocaleTimeString("en-GB");

export const day = (millis) => new Date(millis).toLocaleDateString("en-GB", { day: "numeric", month: "short" });

export const words = (name) => name.replaceAll("_", " ");

export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

export const rewardTone = (reward) => (reward === null ? "" : reward >= 1 ? "good" : reward > 0 ? "doubt" : "plain");
