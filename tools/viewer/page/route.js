// The address holds all that a page shows, as "#/rollouts/12?view=tokens", so any view can be linked to.

export function currentRoute() {
  const [path, ...query] = location.hash.replace(/^#\/?/, "").split("?");
  const [page, id] = path.split("/");
  return { path, page: page || "curves", id, params: Object.fromEntries(new URLSearchParams(query.join("?"))) };
}

export function queryString(params) {
  const present = Object.entries(params).filter(([, value]) => value !== null && value !== undefined && value !== "");
  return present.length ? `?${new URLSearchParams(present)}` : "";
}

export const link = (path, params = {}) => `#/${path}${queryString(params)}`;

export function go(path, params) {
  location.hash = link(path, params);
}

// Changes the address without opening the page again, and returns its parameters.
export function setParams(changes) {
  const { path, params } = currentRoute();
  history.replaceState(null, "", link(path, { ...params, ...changes }));
  return currentRoute().params;
}

// A parameter as a number, or null.
export const numberIn = (text) => (text && Number.isFinite(Number(text)) ? Number(text) : null);
