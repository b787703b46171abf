// The job as it now stands, and what has been changed or kept along the way.
import { get } from "./api.js";
import { fill, html } from "./dom.js";

function tomlLine(line) {
  const [key, ...value] = line.split(" = ");
  if (line.startsWith("[")) return html("b", `${line}\n`);
  return value.length > 0 ? [html("span.faint", `${key} = `), `${value.join(" = ")}\n`] : `${line}\n`;
}

export function jobPage({ signal }) {
  const element = html("div.rollout");
  let shown = null;

  async function refresh(run) {
    const { toml } = await get("job", {}, signal);
    const rows = [
      ["Folder", [run.run]],
      ["Model", [run.model_path]],
      ["Agent", [run.agent]],
      ["Branched from", [run.branched_from]],
      ["Error", [run.error]],
      ["Checkpoints", (run.checkpoints ?? []).map(({ step, path }) => `step ${step}: ${path}`)],
      ["Changed", run.adjustments.map(({ step, set }) => `after step ${step}: ${set}`)],
      ["Incidents", run.incidents],
    ].filter(([, values]) => values.some(Boolean));
    const version = JSON.stringify([toml, rows]);
    if (version === shown) return;
    shown = version;
    const facts = rows.map(([name, values]) => [
      html("dt", name),
      html(
        "dd",
        values.map((value) => html("div", value)),
      ),
    ]);
    fill(
      element,
      html("pre.card.toml", toml.trimEnd().split("\n").map(tomlLine)),
      html("aside.card", html("dl.facts", facts)),
    );
  }

  return { element, refresh };
}
