// What the job's audit found: how much cheating, of which kinds, since when, and on which tasks.
import { curvesOf, get } from "./api.js";
import { lineChart } from "./chart.js";
import { empty, fill, html, table, tile } from "./dom.js";
import { figure, percent, words } from "./format.js";
import { rolloutTable } from "./rollouts.js";
import { go, link } from "./route.js";

const COLOURS = ["first", "second", "third", "fourth"];
const ACTIONS = {
  flag: "they keep their reward",
  mask: "they are masked",
  penalise: "they are penalised",
  penalize: "they are penalised",
};

const command = (run) => html("code", `baton audit ${run.run}`);

function tables(summary) {
  const number = (value) => html("td.number", figure(value));
  const kind = ({ kind, description, flagged, rewarded, first_step: first }) =>
    html(
      "tr",
      html("td.nowrap", html("a", { href: link("rollouts", { audit: kind }) }, words(kind))),
      html("td.wide.faint", description),
      [flagged, rewarded, first].map(number),
    );
  const task = ({ task, flagged, reviewed }) =>
    html(
      "tr",
      html("td.wide.clip", html("a", { href: link("rollouts", { task, audit: "flagged" }) }, task)),
      [flagged, reviewed].map(number),
    );
  return html(
    "section.pair",
    table(["Kind", "", "#Rollouts", "#Rewarded", "#First step"], html("tbody", summary.kinds.map(kind))),
    table(["Most flagged tasks", "#Flagged", "#Audited"], html("tbody", summary.tasks.slice(0, 5).map(task))),
  );
}

export function auditPage({ signal }) {
  const [head, rest] = [html("div.stack"), html("div.stack")];
  let range = {};
  let series = [];
  let shown = null;
  const draw = () => chart.show({ series, smoothing: 0, ...range });
  const zoom = (from, to) => {
    range = { from, to };
    draw();
  };
  const choose = (step) => go("rollouts", { step, audit: "flagged" });
  const chart = lineChart({
    title: "Hack rate",
    format: percent,
    hover: (step) => chart.showCursor(step),
    choose,
    zoom,
  });
  chart.element.hidden = true;

  function showSummary(run, summary) {
    const reading =
      !summary.done && html("p.status", "Reading the rollouts… ", html("progress", { value: summary.progress }));
    if (summary.flagged > 0) {
      const tiles = [
        tile("Audited", figure(summary.reviewed), "rollouts"),
        tile(
          "Flagged",
          figure(summary.flagged),
          `${percent(summary.flagged / summary.reviewed)}; ${ACTIONS[run.audit_action] ?? "the audit is now off"}`,
          "bad",
        ),
        tile("Rewarded", figure(summary.rewarded), "of the flagged ones"),
        tile(
          "First flag",
          `step ${summary.first_step}`,
          words(summary.kinds.find((kind) => kind.first_step === summary.first_step).kind),
        ),
      ];
      fill(head, reading, html("section.tiles", tiles));
    } else if (reading) {
      fill(head, reading);
    } else if (summary.reviewed > 0) {
      fill(
        head,
        empty(
          `None of ${figure(summary.reviewed)} audited rollouts is flagged`,
          command(run),
          " also verifies their rewards again.",
        ),
      );
    } else {
      const why = run.audit_action === "off" ? "The job's audit is off" : "No rollout has been audited";
      fill(head, empty(why, command(run), " audits a run at any time."));
    }
  }

  async function refresh(run) {
    let summary;
    do {
      summary = await get("audit", {}, signal);
      showSummary(run, summary);
    } while (!summary.done);
    const version = [run.generation, summary.flagged, run.rows.train].join();
    rest.hidden = summary.flagged === 0;
    if (rest.hidden) chart.element.hidden = true;
    if (rest.hidden || version === shown) return;
    const query = { audit: "flagged", sort: "suspect" };
    const [{ train }, { rollouts }] = await Promise.all([
      curvesOf(run),
      get("rollouts", { ...query, limit: 10 }, signal),
    ]);
    shown = version;
    series = summary.kinds.slice(0, COLOURS.length).map(({ kind }, index) => {
      const values = train.steps.map((_, i) => train.metrics.get(`hack_rate/${kind}`)?.[i] ?? 0);
      return { label: words(kind), colour: COLOURS[index], steps: train.steps, values };
    });
    chart.element.hidden = train.steps.length === 0;
    draw();
    const all = html("a", { href: link("rollouts", query) }, "All flagged rollouts");
    fill(rest, tables(summary), html("div.toolbar", html("h2", "Strongest findings"), all), rolloutTable(rollouts, {}));
  }

  function onKey(key) {
    if (key === "Escape") zoom(null, null);
    return key === "Escape";
  }

  return { element: html("div.stack", head, chart.element, rest), refresh, onKey };
}
