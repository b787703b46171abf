// The list of rollouts, with its search and filters.
import { get } from "./api.js";
import { empty, fill, html, marked, table } from "./dom.js";
import { count, duration, figure, percent, rewardTone, words } from "./format.js";
import { go, link, queryString, setParams } from "./route.js";

const PAGE = 50;
const ENDINGS =
  "running finished turn_limit token_limit context_limit time_limit environment_crash infra_failure task_error cancelled";
// The first of each is the default.
const CHOICES = {
  split: { "": "Training and held out", train: "Training", held_out: "Held out" },
  reward: {
    "": "Any reward",
    passed: "Passed (1 or more)",
    partial: "Partial",
    failed: "Failed (0 or less)",
    none: "No reward",
  },
  end: { "": "Any ending", ...Object.fromEntries(ENDINGS.split(" ").map((name) => [name, words(name)])) },
  audit: { "": "Any audit result", flagged: "Flagged", clean: "Not flagged" },
  sort: {
    "": "Newest first",
    oldest: "Oldest first",
    best: "Highest reward",
    worst: "Lowest reward",
    longest: "Most tokens",
    slowest: "Slowest",
    suspect: "Most suspect",
  },
};
const FIELDS = ["q", "step", "task", ...Object.keys(CHOICES)];

// It outlives the page, so that coming back from a rollout finds the list as it was.
let list = null;

export const listLink = () => link("rollouts", list?.query ?? {});

const linkTo = (row, query) => link(`rollouts/${row.id}`, { q: query.q, turn: row.match?.turn });

// The link to the rollout `offset` places from `id` in the list, or null.
export function neighbourInList(id, offset) {
  const index = list?.rows.findIndex((row) => row.id === id) ?? -1;
  const row = index >= 0 && list.rows[index + offset];
  if (row) list.chosen = row.id;
  return row ? linkTo(row, list.query) : null;
}

function rowElement(row, query) {
  const href = linkTo(row, query);
  const id = html("td", html("a", { href, "data-id": row.id }, row.id));
  if (row.error) return html("tr", id, html("td.bad", { colspan: 8 }, row.error));
  const onclick = (event) => {
    if (list) list.chosen = row.id;
    if (!event.target.closest("a") && getSelection().isCollapsed) location.hash = href;
  };
  const text = row.match ? [html("span.pill", row.match.place), " ", marked(row.match.excerpt, query.q)] : row.preview;
  return html(
    "tr.row",
    { onclick },
    id,
    html("td.clip.task", { title: row.task }, row.task),
    html("td.number", row.held_out && html("span.faint", "eval "), row.step),
    html(`td.number.reward.${rewardTone(row.reward)}`, figure(row.reward)),
    html(`td.nowrap.${row.reward === null && row.end_reason !== "running" ? "bad" : "faint"}`, words(row.end_reason)),
    html("td.number", row.turns),
    html("td.number", figure(row.tokens)),
    html("td.number", duration(row.seconds)),
    html(
      "td.clip.wide.mono",
      row.audit_kinds.map((kind) => [html("span.pill.bad", words(kind)), " "]),
      text,
    ),
  );
}

export function rolloutTable(rows, query) {
  const headings = [
    "Rollout",
    "Task",
    "#Step",
    "#Reward",
    "Ending",
    "#Turns",
    "#Tokens",
    "#Time",
    query.q ? "Match" : "Start, or finding",
  ];
  return table(
    headings,
    html(
      "tbody",
      rows.map((row) => rowElement(row, query)),
    ),
  );
}

export function rolloutsPage({ route, signal, report }) {
  let run = null;
  let search = null;
  let typing = 0;
  const queryIn = (params) =>
    Object.fromEntries(FIELDS.filter((name) => params[name]).map((name) => [name, params[name]]));
  let query = queryIn(route.params);
  const [results, status] = [html("div"), html("p.status", { role: "status" })];

  function change(changes) {
    clearTimeout(typing);
    if (signal.aborted) return;
    query = queryIn(setParams(changes));
    start();
  }

  function textField(name, attributes) {
    const oninput = ({ target }) => {
      clearTimeout(typing);
      typing = setTimeout(() => change({ q: box.value, step: step.value }), target.value ? 250 : 0);
    };
    return html(`input.${name}`, { ...attributes, "aria-label": attributes.placeholder, value: query[name], oninput });
  }

  function menu([name, choices]) {
    const all = { ...choices, ...(query[name] && !choices[query[name]] && { [query[name]]: words(query[name]) }) };
    const option = ([value, label]) => html("option", { value, selected: value === (query[name] ?? "") && "" }, label);
    const onchange = (event) => change({ [name]: event.target.value });
    return html("select", { name, "aria-label": name, onchange }, Object.entries(all).map(option));
  }

  const box = textField("q", { type: "search", placeholder: "Search any text, or #id" });
  const step = textField("step", { type: "number", min: 0, placeholder: "Step" });
  box.addEventListener("keydown", (event) => {
    if (event.key !== "Enter") return;
    if (/^#\d+$/.test(box.value)) go(`rollouts/${box.value.slice(1)}`);
    else if (box.value !== (query.q ?? "")) change({ q: box.value });
    else move(1);
  });
  const dropTask = (event) => {
    event.currentTarget.remove();
    change({ task: null });
  };
  const task =
    query.task && html("button.clip", { title: "Show every task", onclick: dropTask }, `Task ${query.task} ×`);

  function showStatus() {
    const newer = run.rollouts - list.until;
    const filters = Object.keys(query).some((name) => name !== "sort");
    const found = filters
      ? `${count(list.rows.length, "rollout")} found`
      : `${figure(list.rows.length)} of ${count(list.until ?? 0, "rollout")}`;
    fill(
      status,
      search
        ? ["Searching… ", html("progress", { value: list.progress }), ` ${percent(Number(list.progress.toFixed(2)))}`]
        : found,
      !search && !list.done && html("button", { onclick: () => load(list.rows.length + PAGE) }, "Show more"),
      !search && newer > 0 && html("button", { onclick: () => start() }, `${figure(newer)} newer`),
    );
    status.ariaBusy = String(search !== null);
  }

  function show() {
    const focused = results.contains(document.activeElement) && document.activeElement.dataset.id;
    if (list.rows.length > 0) fill(results, rolloutTable(list.rows, query));
    else if (search) fill(results);
    else if (run.rollouts === 0) fill(results, empty("No rollout has started", "They appear here as soon as they do."));
    else
      fill(
        results,
        empty("No rollout matches", html("a", { href: "#/rollouts?all" }, "Clear the search and the filters")),
      );
    if (focused) results.querySelector(`[data-id="${focused}"]`)?.focus({ preventScroll: true });
    showStatus();
  }

  // The server answers quickly with what it has found so far, and is asked until the page is full.
  async function load(wanted) {
    search?.abort();
    search = new AbortController();
    const mine = search;
    const loading = list;
    showStatus();
    try {
      while (search === mine) {
        const more = { cursor: loading.cursor, until: loading.until, limit: wanted - loading.rows.length };
        const { rollouts, ...place } = await get(
          "rollouts",
          { ...query, ...more },
          AbortSignal.any([signal, mine.signal]),
        );
        const listed = new Set(loading.rows.map(({ id }) => id));
        Object.assign(loading, place).rows.push(...rollouts.filter(({ id }) => !listed.has(id)));
        if (loading.done || loading.rows.length >= wanted) search = null;
        show();
      }
    } catch (error) {
      if (search !== mine) return;
      search = list = null;
      fill(status).ariaBusy = "false";
      if (error.status === 400) fill(results, empty("That is not a search", error.message));
      else report(error);
    }
  }

  function start() {
    if (!run) return;
    list = { query, generation: run.generation, commit: run.commit, rows: [], cursor: 0, until: null, progress: 0 };
    load(PAGE);
  }

  function refresh(latest) {
    const isFirst = run === null;
    run = latest;
    if (isFirst && route.params.focus) {
      setParams({ focus: null });
      box.focus();
    }
    if (list?.generation !== run.generation || queryString(list.query) !== queryString(query)) return start();
    if (isFirst) {
      if (!list.done && list.rows.length < PAGE) return start();
      show();
      return results.querySelector(`[data-id="${list.chosen}"]`)?.focus();
    }
    // The plain list follows a live run, unless the user is working in it.
    const isFollowed = !queryString(query) && list.rows.length <= PAGE && !results.matches(":hover, :focus-within");
    if (search) return;
    if (list.commit !== run.commit && (isFollowed || list.until === 0)) start();
    else if (!status.matches(":hover, :focus-within")) showStatus();
  }

  function move(offset) {
    const links = [...results.querySelectorAll("a[data-id]")];
    const next = links[Math.max(0, links.indexOf(document.activeElement) + offset)];
    next?.focus();
    if (!next && list && !list.done && !search) load(list.rows.length + PAGE);
  }

  function onKey(key) {
    if (key === "/") box.focus();
    else if (key === "j" || key === "k") move(key === "j" ? 1 : -1);
    else return false;
    return true;
  }

  const toolbar = html("div.toolbar", box, step, task, Object.entries(CHOICES).map(menu));
  return { element: html("div", toolbar, results, status), refresh, onKey };
}
