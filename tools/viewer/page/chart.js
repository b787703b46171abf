// A line chart of metrics against steps.
import { fill, html, onDragOrClick, onWidth, svg } from "./dom.js";
import { figure } from "./format.js";

const HEIGHT = 170;
const MARGIN = { left: 46, right: 12, top: 8, bottom: 22 };

// About `most` round values that cover the range.
function ticks(low, high, most, smallest = 0) {
  const rough = Math.max((high - low) / most, smallest);
  const power = 10 ** Math.floor(Math.log10(rough));
  const size = power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.999);
  const first = Math.floor(low / size + 1e-9);
  return Array.from({ length: Math.ceil(high / size - 1e-9) - first + 1 }, (_, index) => (first + index) * size);
}

// An exponential average, corrected so that it starts at the first value.
function smoothed(points, weight) {
  let sum = 0;
  let total = 0;
  return points.map(([step, value]) => {
    sum = sum * weight + value;
    total = total * weight + 1;
    return [step, sum / total];
  });
}

// Keeps the lowest and the highest point of each pixel's steps, so that a long run draws quickly and loses no spike.
function thinned(points, x) {
  const kept = [];
  for (let start = 0, end = 0; start < points.length; start = end) {
    let [low, high] = [start, start];
    for (; end < points.length && Math.round(x(points[end][0])) === Math.round(x(points[start][0])); end++) {
      if (points[end][1] < points[low][1]) low = end;
      if (points[end][1] > points[high][1]) high = end;
    }
    kept.push(...[...new Set([Math.min(low, high), Math.max(low, high)])].map((index) => points[index]));
  }
  return kept;
}

const nearest = (points, step) =>
  points.reduce((best, point) => (Math.abs(point[0] - step) < Math.abs(best[0] - step) ? point : best), points[0]);

// `hover(step or null)`, `choose(step)` and `zoom(from, to)` tell the page what the user did.
export function lineChart({ title, help, format = figure, hover, choose, zoom }) {
  const legend = html("div.legend");
  const plot = html("div.plot", { tabindex: 0, role: "img", "aria-label": `${title} by step` });
  const element = html("figure.card.chart", html("figcaption", html("h3", { title: help }, title), legend), plot);
  let state = { series: [] };
  let shown = [];
  let width = 0;
  let cursor = null;
  let x, y, stepAt, crosshair;

  function showCursor(step) {
    cursor = step;
    const at = shown.map(({ points }) => (step === null ? points.at(-1) : nearest(points, step)));
    const entry = ({ label, colour }, index) =>
      html(`span.series.${colour}`, label && `${label} `, html("b", format(at[index][1])));
    fill(legend, step !== null && at.length > 0 && html("span", `step ${at[0][0]}`), shown.map(entry));
    if (!crosshair) return;
    const dots = at.map(([s, value], index) =>
      svg(`circle.dot.${shown[index].colour}`, { cx: x(s), cy: y(value), r: 4 }),
    );
    const line = at.length > 0 && { x1: x(at[0][0]), x2: x(at[0][0]), y1: MARGIN.top, y2: HEIGHT - MARGIN.bottom };
    fill(crosshair, step !== null && line && [svg("line.cursor", line), dots]);
  }

  function scale() {
    let [first, last, low, high] = [Infinity, -Infinity, Infinity, -Infinity];
    for (const [step, value] of shown.flatMap(({ points }) => points)) {
      [first, last] = [Math.min(first, step), Math.max(last, step)];
      [low, high] = [Math.min(low, value), Math.max(high, value)];
    }
    if (low >= 0 && low <= high / 2) low = 0;
    if (high - low <= 1e-6 * Math.abs(high))
      [low, high] = high === 0 ? [0, 1] : [Math.min(0, 2 * low), Math.max(0, 2 * high)];
    last = Math.max(last, first + 1);
    const levels = ticks(low, high, 5);
    const span = width - MARGIN.left - MARGIN.right;
    x = (step) => MARGIN.left + ((step - first) / (last - first)) * span;
    stepAt = (pixel) => first + ((pixel - MARGIN.left) / span) * (last - first);
    y = (value) =>
      MARGIN.top + ((levels.at(-1) - value) / (levels.at(-1) - levels[0])) * (HEIGHT - MARGIN.top - MARGIN.bottom);
    return { levels, steps: ticks(first, last, span / 55, 1).filter((step) => step >= first && step <= last) };
  }

  function drawSeries({ points, colour, isSparse }) {
    const path = (line) =>
      `M${thinned(line, x)
        .map(([s, value]) => `${x(s).toFixed(1)},${y(value).toFixed(1)}`)
        .join("L")}`;
    const isSmoothed = state.smoothing > 0 && !isSparse && points.length > 12;
    // The average spans at least a pixel's steps.
    const weight = 1 - (1 - state.smoothing) / Math.max(1, points.length / width);
    const hasDots = points.length <= (isSparse ? 40 : 12);
    return [
      isSmoothed && svg(`path.line.raw.${colour}`, { d: path(points) }),
      svg(`path.line.${colour}`, { d: path(isSmoothed ? smoothed(points, weight) : points) }),
      hasDots && points.map(([s, value]) => svg(`circle.dot.${colour}`, { cx: x(s), cy: y(value), r: 3 })),
    ];
  }

  function draw() {
    const isInRange = ([step, value]) => value !== null && step >= (state.from ?? 0) && step <= (state.to ?? Infinity);
    shown = state.series
      .map((series) => ({
        ...series,
        points: series.values.map((value, i) => [series.steps[i], value]).filter(isInRange),
      }))
      .filter(({ points }) => points.length > 0);
    crosshair = null;
    if (shown.length === 0) {
      fill(plot, html("p.faint", "No values"));
    } else if (width > 0) {
      const { levels, steps } = scale();
      const level = (value) => [
        svg("line.grid", { x1: MARGIN.left, x2: width - MARGIN.right, y1: y(value), y2: y(value) }),
        svg("text.end", { x: MARGIN.left - 6, y: y(value) + 4 }, format(value)),
      ];
      const label = (step) => svg("text.middle", { x: x(step), y: HEIGHT - 5 }, figure(step));
      crosshair = svg("g");
      plot.querySelector("svg, p")?.remove();
      plot.prepend(
        svg("svg", { width, height: HEIGHT }, levels.map(level), steps.map(label), shown.map(drawSeries), crosshair),
      );
    }
    showCursor(cursor);
  }

  const nearestStep = (pixel) => nearest(shown[0].points, stepAt(pixel))[0];
  onWidth(plot, (pixels) => {
    width = pixels;
    draw();
  });
  onDragOrClick(plot, {
    drag: (left, right) => crosshair && zoom(Math.max(0, Math.floor(stepAt(left))), Math.ceil(stepAt(right))),
    click: (pixel) => crosshair && choose?.(nearestStep(pixel)),
  });
  plot.addEventListener("pointermove", (event) => {
    if (crosshair) hover(nearestStep(event.clientX - plot.getBoundingClientRect().left));
  });
  for (const type of ["pointerleave", "blur"]) plot.addEventListener(type, () => hover(null));
  plot.addEventListener("keydown", (event) => {
    const move = { ArrowLeft: -1, ArrowRight: 1, Enter: 0 }[event.key];
    if (move === undefined || !crosshair) return;
    event.preventDefault();
    const points = shown[0].points;
    const index = cursor === null ? points.length - 1 : points.indexOf(nearest(points, cursor));
    const [step] = points[index + move] ?? points[index];
    if (move === 0) choose?.(step);
    else hover(step);
  });

  return {
    element,
    showCursor,
    // `series`: [{label, colour, steps, values, isSparse}]. `from` and `to` may be null.
    show(next) {
      state = next;
      draw();
    },
  };
}
