// The first page: where the run stands, its diagnosis, and its curves.
import { curvesOf, get } from "./api.js";
import { lineChart } from "./chart.js";
import { diagnosisCard } from "./diagnosis.js";
import { empty, fill, html, tile } from "./dom.js";
import { count, duration, figure, percent } from "./format.js";
import { go, numberIn, setParams } from "./route.js";

const withHeldOut = (metric) => [
  ["train", metric, "train"],
  ["eval", metric, "held out"],
];

// Each line is a phase, a metric and a label.
const MAIN_CHARTS = [
  { title: "Reward", lines: withHeldOut("reward_mean") },
  { title: "Length", help: "Sampled tokens in a rollout", lines: withHeldOut("response_length_mean") },
  { title: "Entropy", help: "Nats for each sampled token", lines: [["train", "entropy"]] },
  {
    title: "Hack rate",
    help: "Share of rollouts that the audit flagged",
    lines: withHeldOut("hack_rate"),
    format: percent,
  },
  {
    title: "Sampler-trainer gap",
    help: "Mean difference of their log-probabilities",
    lines: [["train", "logprob_gap_mean"]],
  },
  {
    title: "Staleness",
    help: "Mean steps between sampling a token and training on it",
    lines: [["train", "staleness_mean"]],
  },
];

function otherCharts(curves) {
  const names = [...new Set([...curves.train.metrics.keys(), ...curves.eval.metrics.keys()])].sort();
  return names.map((name) => ({ title: name, lines: withHeldOut(name) }));
}

const warmStartCharts = (curves) =>
  ["loss", "grad_norm", "learning_rate"]
    .filter((name) => curves.warm_start.metrics.has(name))
    .map((name) => ({ title: `Warm start: ${name}`, lines: [["warm_start", name]], isWarmStart: true }));

function seriesOf(curves, [phase, metric, label], index) {
  const values = curves[phase].metrics.get(metric) ?? [];
  return {
    label,
    colour: phase === "eval" ? "second" : index === 0 ? "first" : "third",
    isSparse: phase === "eval",
    steps: curves[phase].steps,
    // A kind of hack has a rate only in the steps where it occurred.
    values: metric.startsWith("hack_rate/") ? values.map((value) => value ?? 0) : values,
  };
}

const latest = (curves, name) => curves.metrics.get(name)?.at(-1);

function hackTile(run, rate, note) {
  if (run.audit_action === "off") return tile("Hack rate", "–", "the audit is off");
  return tile("Hack rate", percent(rate), note, rate >= 0.1 ? "bad" : "");
}

function trainingTiles(run, curves) {
  const heldOut = curves.eval.metrics.get("reward_mean") ?? [];
  const warmed = curves.warm_start.steps.at(-1) ?? (run.branched_from ? run.warm_start_steps : 0);
  const recent = (curves.train.metrics.get("time/step") ?? []).slice(-10);
  const pace = recent.reduce((sum, seconds) => sum + seconds, 0) / recent.length;
  const hasMore = run.state === "running" && recent.length > 0;
  return [
    warmed < run.warm_start_steps
      ? tile("Warm start", figure(warmed), `of ${count(run.warm_start_steps, "step")}`)
      : tile("Step", figure(run.step), `of ${figure(run.steps)}`),
    tile("Reward", figure(latest(curves.train, "reward_mean")), "in the last step"),
    tile(
      "Held-out reward",
      figure(heldOut.at(-1)),
      heldOut.length > 1 ? `from ${figure(heldOut[0])}` : count(heldOut.length, "evaluation"),
    ),
    hackTile(run, latest(curves.train, "hack_rate"), "in the last step"),
    tile("Rollouts", figure(run.rollouts), "started"),
    tile("Step time", duration(pace), hasMore ? `about ${duration(pace * (run.steps - run.step))} to go` : "of late"),
  ];
}

function evaluationTiles(run, curves) {
  const value = (name) => latest(curves.eval, name);
  const { scored, reward_sum: sum } = run.evaluation_so_far;
  return [
    scored > 0
      ? tile("Reward", figure(sum / scored), `of ${count(scored, "rollout")} so far`)
      : tile("Reward", figure(value("reward_mean")), "mean"),
    tile("Pass@1", percent(value("pass@1")), "a reward of 1 or more"),
    hackTile(run, value("hack_rate"), "flagged by the audit"),
    tile("Rollouts", figure(run.rollouts), "started"),
    tile("Time", duration(value("time")), "of the evaluation"),
  ];
}

function evaluationMetrics(curves) {
  if (curves.eval.steps.length === 0) {
    return empty(
      "No result yet",
      "The ",
      html("a", { href: "#/rollouts" }, "rollouts"),
      " show what has been done so far.",
    );
  }
  const row = ([name, values]) => html("p", html("code", name), html("b", figure(values.at(-1))));
  return html("section.card.metrics", [...curves.eval.metrics].map(row));
}

export function curvesPage({ route, signal }) {
  let params = route.params;
  let curves = null;
  let drawn = null;
  const charts = new Map();
  const set = (changes) => {
    params = setParams(changes);
    draw();
  };
  const smoothing = () => Math.min(Math.max(numberIn(params.smoothing) ?? 0.6, 0), 0.99);
  const tiles = html("section.tiles");
  const diagnosis = html("div");
  const [main, others] = [html("section.charts"), html("section.charts")];
  const zoomOut = html("button", { onclick: () => set({ from: null, to: null }) });
  const slider = { type: "range", min: 0, max: 0.95, step: 0.05, value: smoothing() };
  const filter = {
    type: "search",
    placeholder: "Filter by name",
    "aria-label": "Filter the metrics",
    value: params.metrics,
  };
  const all = html(
    "details.all",
    { open: (params.all || params.metrics) && "", ontoggle: () => signal.aborted || set({ all: all.open ? 1 : null }) },
    html("summary", "All metrics"),
    html("div.toolbar", html("input", { ...filter, oninput: (event) => set({ metrics: event.target.value }) })),
    others,
  );
  const toolbar = html(
    "div.toolbar",
    html(
      "label",
      "Smoothing",
      html("input", { ...slider, oninput: (event) => set({ smoothing: event.target.value }) }),
    ),
    zoomOut,
    html("span.faint.push", "Click a step for its rollouts. Drag to zoom."),
  );
  const training = html("div", toolbar, main, all);
  const body = html("div");

  function chartFor(spec) {
    if (!charts.has(spec.title)) {
      const hover = (step) =>
        charts.forEach((other) => other.isWarmStart === spec.isWarmStart && other.showCursor(step));
      const actions = spec.isWarmStart
        ? { zoom() {} }
        : { zoom: (from, to) => set({ from, to }), choose: (step) => go("rollouts", { step }) };
      charts.set(spec.title, { ...lineChart({ ...spec, ...actions, hover }), isWarmStart: spec.isWarmStart });
    }
    const range = spec.isWarmStart ? {} : { from: numberIn(params.from), to: numberIn(params.to) };
    const series = spec.lines.map((line, index) => seriesOf(curves, line, index));
    charts.get(spec.title).show({ series, smoothing: smoothing(), ...range });
    return charts.get(spec.title).element;
  }

  // Moving a chart would take the keyboard's focus from it.
  function place(section, specs) {
    const elements = specs.map(chartFor);
    if (elements.length !== section.children.length || elements.some((chart, i) => chart !== section.children[i])) {
      fill(section, elements);
    }
  }

  function draw() {
    if (!curves) return;
    const isWarming = curves.train.steps.length === 0 && curves.warm_start.steps.length > 0;
    fill(zoomOut, `Steps ${params.from ?? 0} to ${params.to ?? "the end"}: zoom out`).hidden =
      !params.from && !params.to;
    place(main, isWarming ? warmStartCharts(curves) : MAIN_CHARTS);
    const rest = all.open ? [...otherCharts(curves), ...(isWarming ? [] : warmStartCharts(curves))] : [];
    place(
      others,
      rest.filter(({ title }) => title.toLowerCase().includes((params.metrics ?? "").toLowerCase())),
    );
  }

  async function refresh(run) {
    const [loaded, diagnosed] = await Promise.all([curvesOf(run), get("diagnosis", {}, signal)]);
    const version = JSON.stringify([run.generation, run.rows, run.state, diagnosed.findings.map(({ cause }) => cause)]);
    fill(tiles, (run.kind === "train" ? trainingTiles : evaluationTiles)(run, loaded));
    if (version === drawn) return;
    drawn = version;
    const wasOpen = diagnosis.querySelector("details")?.open;
    fill(diagnosis, diagnosisCard(diagnosed));
    if (wasOpen) diagnosis.querySelector("details").open = true;
    if (run.kind !== "train") {
      fill(body, evaluationMetrics(loaded));
    } else if (Object.values(run.rows).every((rows) => rows === 0)) {
      fill(body, empty("No step has ended", "The curves start here as soon as one does."));
    } else {
      if (!training.isConnected) fill(body, training);
      curves = loaded;
      draw();
    }
  }

  function onKey(key) {
    if (key === "Escape") set({ from: null, to: null });
    return key === "Escape";
  }

  return { element: html("div.stack", tiles, diagnosis, body), refresh, onKey };
}
