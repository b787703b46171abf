// The viewer's server, and the curves that have been read from it.
import { queryString } from "./route.js";

export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status; // 0 if the server did not answer.
  }
}

// Unlike a cookie, this storage is not shown to servers on the machine's other ports. A browser may forbid it.
const remembered = new Map();
export const memory = {
  get(name) {
    try {
      return remembered.get(name) ?? localStorage.getItem(name);
    } catch {
      return null;
    }
  },
  set(name, value) {
    remembered.set(name, value);
    try {
      localStorage.setItem(name, value);
    } catch {
      // It lasts as long as the page.
    }
  },
};

export async function get(route, params = {}, signal = undefined) {
  const key = memory.get("key");
  const headers = key ? { Authorization: `Bearer ${encodeURIComponent(key)}` } : {};
  let response, body;
  try {
    response = await fetch(`api/${route}${queryString(params)}`, { headers, signal });
    body = await response.json();
  } catch {
    signal?.throwIfAborted();
    throw new ApiError(0, "The viewer does not answer. Is baton ui still running?");
  }
  if (!response.ok) throw new ApiError(response.status, body.error ?? body.message);
  return body;
}

// A metric's column is as long as `steps`, with null where it has no value.
const noCurves = () => ({ steps: [], times: [], metrics: new Map() });
let known = { generation: null };
let loading = Promise.resolve();

function extend(curves, more) {
  const before = curves.steps.length;
  for (const [name, values] of Object.entries(more.metrics)) {
    curves.metrics.set(name, (curves.metrics.get(name) ?? Array(before).fill(null)).concat(values));
  }
  curves.steps = curves.steps.concat(more.steps);
  curves.times = curves.times.concat(more.times);
}

async function loadCurves(run) {
  if (known.generation !== run.generation) {
    known = { generation: run.generation, train: noCurves(), eval: noCurves(), warm_start: noCurves() };
  }
  for (const [phase, rows] of Object.entries(run.rows)) {
    const from = known[phase].steps.length;
    if (from < rows) extend(known[phase], await get(`curves/${phase}`, { from }));
  }
  return known;
}

// Gives {train, eval, warm_start}, and fetches only the steps that are new.
export function curvesOf(run) {
  const load = () => loadCurves(run);
  loading = loading.then(load, load);
  return loading;
}
