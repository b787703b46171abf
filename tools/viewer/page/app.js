// Opens the page that the address names, and keeps it up with the run.
//
// A page is a function of {route, signal, report}. It returns {element, refresh(run), onKey(key)}: `refresh` is called
// at first and whenever the run has changed, and `onKey` says whether it took the key. `signal` aborts when it is left.
import { get, memory } from "./api.js";
import { auditPage } from "./audit.js";
import { curvesPage } from "./curves.js";
import { empty, fill, html } from "./dom.js";
import { jobPage } from "./job.js";
import { rolloutPage } from "./rollout.js";
import { rolloutsPage } from "./rollouts.js";
import { currentRoute, go, setParams } from "./route.js";
import { timelinePage } from "./timeline.js";

const PAGES = new Map([
  ["curves", curvesPage],
  ["timeline", timelinePage],
  ["rollouts", rolloutsPage],
  ["audit", auditPage],
  ["job", jobPage],
]);
const POLL_MILLIS = 2000;
const $ = (id) => document.getElementById(id);

let open = null;

function unknownPage() {
  return { element: empty("There is no such page", html("a", { href: "#/curves" }, "Go to the curves")), refresh() {} };
}

function askForKey(reason) {
  if (document.querySelector("form.key")) return;
  const input = html("input", { type: "password", "aria-label": "Key", autocomplete: "off", required: "" });
  const onsubmit = (event) => {
    event.preventDefault();
    memory.set("key", input.value.trim().split("key=").pop());
    openPage();
  };
  const tried = memory.get("key") ? "That is not this viewer's key: each start makes a new one. " : "";
  fill(
    $("page"),
    empty(
      "This run needs a key",
      `${tried}Here, ${reason}. It is in the link that `,
      html("code", "baton ui"),
      " printed.",
    ),
    html("form.key", { onsubmit }, input, html("button", "Open")),
  );
  input.focus();
}

function report(error) {
  if (error.name === "AbortError") return;
  if (error.status === 401) return askForKey(error.message);
  fill($("trouble"), error.message).hidden = false;
  if (error.status === undefined) console.error(error);
}

function showHeader(run) {
  const name = run.run.split("/").filter(Boolean).pop() ?? run.run;
  fill($("name"), name).title = run.run;
  fill($("state"), run.state).className = `pill ${run.state}`;
  $("state").hidden = false;
  document.title = `${name} · ${run.kind === "train" ? `step ${run.step}` : run.state} · Baton`;
}

async function update(page) {
  if (page.isBusy) return;
  page.isBusy = true;
  try {
    const run = await get("run", {}, page.signal);
    showHeader(run);
    const version = [run.generation, run.commit, run.state].join();
    if (version !== page.version) $("trouble").hidden = true;
    if (!page.element.isConnected) fill($("page"), page.element);
    if (version !== page.version || run.state === "running") await page.refresh(run);
    page.version = version;
    $("page").ariaBusy = "false";
  } catch (error) {
    page.report(error);
  } finally {
    page.isBusy = false;
  }
}

function openPage() {
  if (currentRoute().params.key) {
    memory.set("key", currentRoute().params.key);
    setParams({ key: null });
  }
  const route = currentRoute();
  for (const tab of document.querySelectorAll("nav a"))
    tab.ariaCurrent = tab.dataset.page === route.page ? "page" : null;
  open?.left.abort();
  const left = new AbortController();
  const page = { left, signal: left.signal };
  page.report = (error) => {
    page.version = null; // The next poll tries again.
    if (!page.signal.aborted) report(error);
  };
  const make = route.page === "rollouts" && route.id ? rolloutPage : (PAGES.get(route.page) ?? unknownPage);
  open = Object.assign(page, make({ route, signal: page.signal, report: page.report }));
  fill($("page"), open.element).ariaBusy = "true";
  scrollTo(0, 0);
  update(open);
}

function switchTheme() {
  const root = document.documentElement;
  const isDark = root.dataset.theme
    ? root.dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = isDark ? "light" : "dark";
  memory.set("theme", root.dataset.theme);
}

function takeKey(key) {
  const page = [...PAGES.keys()][Number(key) - 1];
  if (open.onKey?.(key)) return true;
  if (page) go(page);
  else if (key === "/") go("rollouts", { focus: "search" });
  else if (key === "d") switchTheme();
  else if (key === "?") $("keys").showModal();
  else return false;
  return true;
}

addEventListener("keydown", (event) => {
  if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey || $("keys").open) return;
  if (event.target.matches?.("input, select")) {
    if (event.key !== "Escape") return;
    event.preventDefault();
    event.target.blur();
  } else if (takeKey(event.key)) {
    event.preventDefault();
  }
});
$("theme").addEventListener("click", switchTheme);
$("show-keys").addEventListener("click", () => $("keys").showModal());
$("keys").addEventListener("click", () => $("keys").close());
addEventListener("hashchange", openPage);
setInterval(() => document.hidden || update(open), POLL_MILLIS);
if (memory.get("theme")) document.documentElement.dataset.theme = memory.get("theme");
openPage();
