// What `baton diagnose` says, as a card.
import { html } from "./dom.js";
import { duration, percent, words } from "./format.js";

const withCode = (text) => text.split("`").map((piece, index) => (index % 2 ? html("code", piece) : piece));

const remedy = (cause) =>
  html(
    "p.faint",
    withCode(cause.advice),
    " ",
    cause.keys.map((key) => [html("code.chip", key), " "]),
  );

function timeBar({ time, bottleneck }) {
  const title = ({ part, seconds }) => `${words(part)}: ${duration(seconds)}`;
  const label = ({ part, share }) =>
    html(`span.series.${part}`, `${words(part)} `, html("b", percent(Number(share.toFixed(2)))));
  return html(
    "div.time",
    html("h3", "Where the time goes"),
    html(
      "div.bar",
      time.map((part) => html(`span.${part.part}`, { title: title(part), style: { flex: part.share } })),
    ),
    html("div.legend", time.filter(({ share }) => share >= 0.02).map(label)),
    html("details", html("summary", bottleneck.summary), remedy(bottleneck)),
  );
}

export function diagnosisCard(diagnosis) {
  const finding = (cause) => html("div.finding", html("h3", cause.summary), html("p", cause.evidence), remedy(cause));
  const clear = diagnosis.findings.length === 0 && html("p.faint", "No fault shows in the metrics.");
  return html(
    "section.card.diagnosis",
    html("div", html("h3", "Diagnosis"), html("p", diagnosis.summary), clear, diagnosis.findings.map(finding)),
    diagnosis.bottleneck && timeBar(diagnosis),
  );
}
