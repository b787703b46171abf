// When the job ran, what its steps were doing, which workers it had, and what interrupted it.
import { curvesOf, get } from "./api.js";
import { empty, fill, html, inPortions, onDragOrClick, onWidth, svg, table, tile } from "./dom.js";
import { clock, count, day, duration } from "./format.js";
import { go, numberIn, setParams } from "./route.js";

const LABEL_WIDTH = 170;
const LANE_HEIGHT = 30;
const AXIS_HEIGHT = 26;
const TICK_SECONDS = [
  0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400,
];
const TONES = {
  finished: "good",
  preempted: "doubt",
  notice: "doubt",
  rewound: "doubt",
  killed: "bad",
  failed: "bad",
  incident: "bad",
};
const MARKS = {
  notice: { lane: "Job", shape: "m-5,-13h10l-5,9z" },
  killed: { lane: "Job", shape: "m-2,-13h4v26h-4z" },
  failed: { lane: "Job", shape: "m-2,-13h4v26h-4z" },
  incident: { lane: "Job", shape: "m0,-13l5,9h-10z" },
  checkpoint: { lane: "Training", shape: "m0,-6l6,6l-6,6l-6,-6z" },
  rewound: { lane: "Training", shape: "m4,-7v14l-9,-7z" },
};

// A lane is {name, spans: [{start, end, colour, text, step}]}.
function phaseLanes({ train, eval: evaluations, warm_start: warmStart }) {
  const spans = (curves, colour, name, length, endsBefore) =>
    curves.steps.flatMap((step, i) => {
      const seconds = (metric) => curves.metrics.get(metric)?.[i] ?? 0;
      const end = curves.times[i] - 1000 * seconds(endsBefore);
      const span = { start: end - 1000 * seconds(length), end, colour, text: `${name} ${step}` };
      return curves.times[i] > 0 ? [{ ...span, step: curves === warmStart ? undefined : step }] : [];
    });
  const training = spans(train, "training", "Training step", "time/train");
  return [
    {
      name: "Waiting for rollouts",
      spans: spans(train, "sampling", "Rollouts for step", "time/rollout", "time/train"),
    },
    { name: "Training", spans: spans(warmStart, "warm_start", "Warm-start step", "time/step").concat(training) },
    { name: "Evaluation", spans: spans(evaluations, "evaluation", "Evaluation after step", "time") },
  ].filter((lane) => lane.spans.length > 0);
}

// A worker takes the lane of one like it that has gone, so that restarts do not add lanes.
function workerLanes(workers) {
  const lanes = [];
  for (const { start, end, roles, host, pid } of workers) {
    const name = { inference: "Inference worker", trainer: "Trainer" }[roles] ?? "Worker, both roles";
    const span = { start, end, colour: "worker", text: `Worker ${pid} on ${host} (${roles})` };
    const lane = lanes.find((lane) => lane.name === name && lane.spans.at(-1).end <= start);
    if (lane) lane.spans.push(span);
    else lanes.push({ name, spans: [span] });
  }
  return lanes;
}

function lanesOf(timeline, curves) {
  const sessions = timeline.sessions.map(({ start, end, outcome }) => {
    return { start, end, colour: "job", text: outcome === "running" ? "Running" : `Ran until ${outcome}` };
  });
  const lanes = [{ name: "Job", spans: sessions }, ...phaseLanes(curves), ...workerLanes(timeline.workers)];
  return lanes.map((lane) => ({
    ...lane,
    marks: timeline.events.filter(({ kind }) => MARKS[kind]?.lane === lane.name),
  }));
}

function tilesOf({ sessions, workers, events }) {
  const ran = sessions.reduce((sum, { start, end }) => sum + end - start, 0) / 1000;
  const total = (sessions.at(-1).end - sessions[0].start) / 1000;
  const number = (...kinds) => events.filter(({ kind }) => kinds.includes(kind)).length;
  return [
    tile("Running", duration(ran), `since ${day(sessions[0].start)}, ${clock(sessions[0].start)}`),
    tile("Stopped", duration(total - ran), count(sessions.length - 1, "resume")),
    tile("Preemptions", number("notice"), `and ${count(number("killed"), "kill")} without notice`),
    tile("Workers", workers.length, "have joined"),
    tile("Checkpoints", number("checkpoint"), `${count(number("rewound"), "return")} to one`),
  ];
}

function drawLane(lane, top, x, width) {
  const middle = top + LANE_HEIGHT / 2;
  const paths = new Map();
  const add = (selector, pixel, shape) => {
    if (!paths.has(selector)) paths.set(selector, new Map());
    paths.get(selector).set(pixel, shape); // Of what falls on one pixel, only the last is drawn.
  };
  for (const { start, end, colour } of lane.spans) {
    const [left, right] = [Math.max(Math.floor(x(start)), LABEL_WIDTH), Math.min(Math.ceil(x(end)), width)];
    const length = Math.max(right - left, 1);
    if (left <= right) add(`path.span.${colour}`, left, `M${left},${middle - 8}h${length}v16h-${length}z`);
  }
  for (const { time, kind } of lane.marks.filter(({ time }) => x(time) >= LABEL_WIDTH && x(time) <= width)) {
    add(
      `path.mark.${TONES[kind] ?? "plain"}`,
      Math.round(x(time) / 12),
      `M${x(time).toFixed(1)},${middle}${MARKS[kind].shape}`,
    );
  }
  return [
    svg("line.grid", { x1: 0, x2: width, y1: top, y2: top }),
    svg("text.lane", { x: 0, y: middle + 4 }, lane.name),
    [...paths].map(([selector, shapes]) => svg(selector, { d: [...shapes.values()].join("") })),
  ];
}

function drawAxis(from, to, x, width, height) {
  const least = ((to - from) / (width - LABEL_WIDTH)) * 110;
  const size = 1000 * (TICK_SECONDS.find((seconds) => 1000 * seconds >= least) ?? 86400 * Math.ceil(least / 864e5));
  const offset = new Date(from).getTimezoneOffset() * 60000;
  const label = (time) =>
    size >= 3600e3
      ? `${day(time)} ${clock(time).slice(0, 5)}`
      : clock(time) + (size < 1000 ? `.${Math.floor(time / 100) % 10}` : "");
  const ticks = [];
  for (let time = Math.ceil((from - offset) / size) * size + offset; x(time) < width - 30; time += size) {
    ticks.push(svg("line.grid", { x1: x(time), x2: x(time), y1: AXIS_HEIGHT - 4, y2: height }));
    ticks.push(svg("text.middle", { x: x(time), y: 14 }, label(time)));
  }
  return ticks;
}

function eventsTable(events) {
  const row = ({ time, kind, text }) =>
    html(
      "tr",
      html("td.nowrap.faint", `${day(time)} ${clock(time)}`),
      html("td", html(`span.pill.${TONES[kind] ?? ""}`, kind)),
      html("td.wide", text),
    );
  return table(["Time", "Event", ""], inPortions(html("tbody"), events.toReversed(), 200, "events", row));
}

export function timelinePage({ route, signal }) {
  let params = route.params;
  let lanes = [];
  let width = 0;
  let eventCount = -1;
  let x, timeAt;
  const zoom = (from, to) => {
    params = setParams({ from, to });
    draw();
  };
  const [tiles, events, plot, readout] = [html("section.tiles"), html("div"), html("div.lanes"), html("span.readout")];
  const zoomOut = html("button", { onclick: () => zoom(null, null), hidden: "" }, "Zoom out");
  const key = html(
    "span.faint.push",
    html("span.doubt", "▼"),
    " notice  ",
    html("span.bad", "▮"),
    " killed  ◆ checkpoint  ",
    html("span.doubt", "◀"),
    " steps redone",
  );
  const content = [tiles, html("section.card", html("div.toolbar", zoomOut, readout, key), plot), events];
  const element = html("div.stack");

  function draw() {
    if (width <= LABEL_WIDTH || lanes.length === 0) return;
    const from = numberIn(params.from) ?? lanes[0].spans[0].start;
    const to = Math.max(numberIn(params.to) ?? lanes[0].spans.at(-1).end, from + 100);
    const span = width - LABEL_WIDTH - 8;
    const height = AXIS_HEIGHT + lanes.length * LANE_HEIGHT;
    x = (time) => LABEL_WIDTH + ((time - from) / (to - from)) * span;
    timeAt = (pixel) => Math.round(from + ((pixel - LABEL_WIDTH) / span) * (to - from));
    zoomOut.hidden = !params.from;
    const drawn = lanes.map((lane, index) => drawLane(lane, AXIS_HEIGHT + index * LANE_HEIGHT, x, width));
    plot.querySelector("svg")?.remove();
    plot.prepend(
      svg("svg", { width, height, role: "img", "aria-label": "Timeline" }, drawAxis(from, to, x, width, height), drawn),
    );
  }

  function under(event) {
    const box = plot.getBoundingClientRect();
    const pixel = event.clientX - box.left;
    const lane = x && pixel >= LABEL_WIDTH && lanes[Math.floor((event.clientY - box.top - AXIS_HEIGHT) / LANE_HEIGHT)];
    if (!lane) return undefined;
    const mark = lane.marks.find(({ time }) => Math.abs(x(time) - pixel) <= 5);
    return mark ?? lane.spans.find(({ start, end }) => x(start) - 1 <= pixel && pixel <= x(end) + 1);
  }

  function describe(item) {
    if (!item)
      return fill(
        readout,
        html("span.faint", "Point at a bar to read it, or click a step for its rollouts. Drag to zoom."),
      );
    return fill(
      readout,
      item.text,
      html(
        "span.faint",
        ` · ${clock(item.time ?? item.start)}`,
        item.end && ` · ${duration((item.end - item.start) / 1000)}`,
      ),
    );
  }

  onWidth(plot, (pixels) => {
    width = pixels;
    draw();
  });
  onDragOrClick(plot, {
    drag: (left, right) => x && right > LABEL_WIDTH && zoom(timeAt(Math.max(left, LABEL_WIDTH)), timeAt(right)),
    click: (_, event) => under(event)?.step !== undefined && go("rollouts", { step: under(event).step }),
  });
  plot.addEventListener("pointermove", (event) => describe(under(event)));
  plot.addEventListener("pointerleave", () => describe());
  describe();

  async function refresh(run) {
    const [timeline, curves] = await Promise.all([get("timeline", {}, signal), curvesOf(run)]);
    if (timeline.sessions.length === 0)
      return void fill(element, empty("The job has not started", "Its timeline begins when it does."));
    if (!tiles.isConnected) fill(element, content);
    lanes = lanesOf(timeline, curves);
    fill(tiles, tilesOf(timeline));
    if (eventCount !== timeline.events.length) fill(events, eventsTable(timeline.events));
    eventCount = timeline.events.length;
    draw();
  }

  function onKey(key) {
    if (key === "Escape") zoom(null, null);
    return key === "Escape";
  }

  return { element, refresh, onKey };
}
