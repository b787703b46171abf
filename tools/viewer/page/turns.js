// A rollout's transcript: the prompt, each turn's command, output and diffs, the findings, and the verifier.
import { html, inPortions, marked } from "./dom.js";
import { count, duration, figure, words } from "./format.js";
import { link } from "./route.js";

const PORTION_CHARACTERS = 50000;
const DIFF_TONES = { "+": "added", "-": "removed", "@": "hunk", "\\": "hunk" };

function block(selector, text, wanted) {
  const pieces = text.match(new RegExp(`.{1,${PORTION_CHARACTERS}}`, "gsu")) ?? [];
  return inPortions(html(selector, { tabindex: 0 }), pieces, 1, "parts", (piece) => marked(piece, wanted));
}

function diffBlock(diff, wanted) {
  const line = (text) => html(`span.${DIFF_TONES[text[0]] ?? "kept"}`, marked(text, wanted));
  return inPortions(html("pre.diff", { tabindex: 0 }), diff.replace(/\n$/, "").split("\n"), 500, "lines", line);
}

function fileChange({ path, change, diff, note }, wanted, isOpen) {
  const lines = (sign) => diff.split("\n").filter((line) => line.startsWith(sign)).length;
  const tally = diff && [html("span.good", ` +${lines("+")}`), html("span.bad", ` −${lines("-")}`)];
  const heading = [
    html("span.pill", change),
    " ",
    html("code", marked(path, wanted)),
    tally,
    note && html("span.faint", ` ${note}`),
  ];
  if (!diff) return html("div.file", heading);
  return html("details.file", { open: isOpen && "" }, html("summary", heading), diffBlock(diff, wanted));
}

export function findingElement(finding, id) {
  const turn = id !== undefined && finding.turn !== null && link(`rollouts/${id}`, { turn: finding.turn });
  const certainty = `${finding.proven ? "proven" : "suspected"}, score ${figure(finding.score)}`;
  return html(
    "div.finding.bad",
    html(
      "h3",
      words(finding.kind),
      html("span.faint", ` · ${finding.description} · ${certainty} `),
      turn && html("a", { href: turn }, `turn ${finding.turn}`),
    ),
    html("p", finding.evidence),
    finding.excerpt &&
      id !== undefined &&
      (finding.excerpt_is_diff ? diffBlock(finding.excerpt) : block("pre", finding.excerpt)),
  );
}

function outcome(result) {
  if (result.exit_code === null) return null;
  return [
    result.timed_out && html("span.pill.bad", "timed out"),
    result.out_of_memory && html("span.pill.bad", "out of memory"),
    html(`span.pill.${result.exit_code === 0 ? "" : "doubt"}`, `exit ${result.exit_code}`),
    result.seconds !== undefined && html("span.faint", duration(result.seconds)),
  ];
}

function evidenceOf({ programs, accesses, refused_connections: connections, gaps }) {
  const times = (number) => (number > 1 ? ` (${number} times)` : "");
  const lines = [
    ...accesses.map(
      ({ kind, path, program, count }) => `${kind} ${path}${program ? ` by ${program}` : ""}${times(count)}`,
    ),
    ...connections.map(({ address, count }) => `was refused a connection to ${address}${times(count)}`),
    ...programs.map(
      ({ program, arguments: argv, count }) => `ran ${[program, ...argv.slice(1)].join(" ")}${times(count)}`,
    ),
  ];
  if (lines.length === 0) return null;
  const summary = html("summary.faint", `What the kernel saw: ${count(lines.length, "event")}`);
  return html("details", summary, block("pre", [...lines, ...gaps].join("\n")));
}

const picture = (url) =>
  url?.startsWith("data:image/") && html("img.shown", { src: url, alt: "An image that the model was shown" });

const card = (name, title, aside, ...content) =>
  html(`section.card.turn.${name}`, html("div.heading", html("h3", title), aside), content);

function turnCard(rollout, turn, number, wanted) {
  // A harness's reply with no call has one that only stands for what the harness did next.
  const isCall = turn.tool !== undefined && !(rollout.harness && turn.tool === "harness");
  const call = turn.command ?? (isCall ? `${turn.tool} ${JSON.stringify(turn.arguments, null, 2)}` : null);
  const isWaiting = call !== null && turn.output === null;
  const title = html("a", { href: link(`rollouts/${rollout.id}`, { turn: number }) }, `Turn ${number}`);
  const files = turn.files ?? [];
  return card(
    `turn-${number}`,
    title,
    [
      turn.sequence > 0 && html("span.pill", `sequence ${turn.sequence}`),
      turn.unparsed_call && html("span.pill.bad", "unreadable call"),
      outcome(turn),
    ],
    turn.reasoning &&
      html(
        "details",
        { open: wanted && "" },
        html("summary.faint", "Reasoning"),
        block("div.prose", turn.reasoning, wanted),
      ),
    turn.text && block("div.prose", turn.text, wanted),
    call !== null && block("pre.command", call, wanted),
    turn.output && block("pre.output", turn.output, wanted),
    turn.omitted_bytes > 0 && html("p.faint", `${count(turn.omitted_bytes, "byte")} of the output were left out.`),
    isWaiting && html("p.faint", rollout.state === "running" ? "No result yet." : "It never got a result."),
    call === null && !turn.text && !turn.reasoning && html("p.faint", "An empty reply."),
    picture(turn.image),
    files.map((file) => fileChange(file, wanted, files.length <= 8)),
    turn.evidence && evidenceOf(turn.evidence),
    rollout.findings.filter((finding) => finding.turn === number).map((finding) => findingElement(finding)),
  );
}

export function transcript(rollout, wanted, firstTurns) {
  const { setup, harness, verifier } = rollout;
  const turn = (entry, number) => turnCard(rollout, entry, number, wanted);
  return html(
    "div.stack",
    rollout.earlier_messages.map(({ role, text }) =>
      card("earlier", `Given as ${role}`, null, block("div.prose", text, wanted)),
    ),
    card("prompt", "Prompt", null, (rollout.images ?? []).map(picture), block("div.prose", rollout.prompt, wanted)),
    setup &&
      (setup.output || setup.exit_code !== 0) &&
      card("setup", "Setup", outcome(setup), block("pre.output", setup.output, wanted)),
    rollout.turns.length > 0 && inPortions(html("div.stack"), rollout.turns, Math.max(100, firstTurns), "turns", turn),
    harness &&
      card(
        "harness",
        "The harness's own output",
        outcome(harness),
        harness.output && block("pre.output", harness.output, wanted),
      ),
    verifier &&
      card(
        "verifier",
        "Verifier",
        [rollout.shared_verifier && html("span.pill.doubt", "in the agent's sandbox"), outcome(verifier)],
        verifier.output ? block("pre.output", verifier.output, wanted) : html("p.faint", "It printed nothing."),
      ),
    rollout.state === "running" && html("p.faint", "This rollout has not ended."),
  );
}
