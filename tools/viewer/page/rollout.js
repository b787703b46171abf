// One rollout: its facts and its group, and its turns or its tokens.
import { get } from "./api.js";
import { empty, fill, html } from "./dom.js";
import { clock, day, duration, figure, rewardTone, signed, words } from "./format.js";
import { listLink, neighbourInList } from "./rollouts.js";
import { go, link, numberIn } from "./route.js";
import { tokenCards } from "./tokens.js";
import { findingElement, transcript } from "./turns.js";

const COLOURINGS = { mask: "Mask and advantage", probability: "Improbability", weights: "Weight version" };

function fate(rollout) {
  const step = (text) => html("a", { href: link("rollouts", { step: rollout.step }) }, `${text} ${rollout.step}`);
  if (rollout.trained_at_step !== null) return step("trained at step");
  if (rollout.held_out) return step("evaluation at step");
  return rollout.drop_reason ? `dropped: ${words(rollout.drop_reason)}` : "not trained on yet";
}

function facts(rollout) {
  const { audit, times } = rollout;
  const penalised = audit?.verifier_reward ?? null;
  const rows = [
    ["Task", html("a", { href: link("rollouts", { task: rollout.task }) }, rollout.task)],
    ["Data set", rollout.data_set],
    [
      "Reward",
      [
        html(`b.${rewardTone(rollout.reward)}`, figure(rollout.reward)),
        penalised !== null && ` (the verifier gave ${figure(penalised)})`,
      ],
    ],
    ["Advantage", rollout.advantage !== null && html("b", signed(rollout.advantage))],
    ["Ending", words(rollout.end_reason ?? "running")],
    ["Note", rollout.note],
    ["Fate", fate(rollout)],
    [
      "Audit",
      audit &&
        `${audit.flagged ? "flagged" : "not flagged"}${audit.masked ? " and masked" : ""}, score ${figure(audit.score)}`,
    ],
    ["Unchecked", audit?.unchecked.join(" ")],
    ["Attempt", rollout.attempt > 0 && rollout.attempt + 1],
    ["Rebuilt sandboxes", rollout.sandbox_rebuilds],
    ["Sampled tokens", rollout.has_tokens && figure(rollout.sampled_tokens)],
    ["Started", times.started && `${day(times.started)} ${clock(times.started)}`],
    ["Sampling", duration(times.sampling)],
    ["Sandbox", duration(times.sandbox)],
    ["Verifier", duration(times.verifier)],
  ];
  return html(
    "dl.facts",
    rows.filter(([, value]) => value).map(([name, value]) => [html("dt", name), html("dd", value)]),
  );
}

function group(rollout, params) {
  const member = ({ id, reward, flagged }) => {
    const attributes = { href: link(`rollouts/${id}`, params), "aria-current": id === Number(rollout.id) && "true" };
    return html(
      `a.member.${flagged ? "bad" : rewardTone(reward)}`,
      { ...attributes, title: `Rollout ${id}${flagged ? ", flagged" : ""}` },
      figure(reward),
    );
  };
  return (
    rollout.group_members.length > 1 && [
      html(
        "h3",
        "Its group's rewards",
        rollout.group_members.some(({ flagged }) => flagged) && html("small.bad", " red: flagged"),
      ),
      html("div.members", rollout.group_members.map(member)),
    ]
  );
}

export function rolloutPage({ route, signal }) {
  const { params } = route;
  const id = Number(route.id);
  const path = `rollouts/${encodeURIComponent(route.id)}`;
  const showsTokens = params.view === "tokens";
  const colouring = Object.hasOwn(COLOURINGS, params.colour) ? params.colour : "mask";
  const kept = { view: params.view, colour: params.colour, q: params.q };
  const element = html("div");
  let rollout = null;
  let shown = null;

  function tabs() {
    const tab = (label, changes, isCurrent) =>
      html("a", { href: link(path, { ...kept, ...changes }), "aria-current": isCurrent && "true" }, label);
    const colourings = Object.entries(COLOURINGS).map(([colour, label]) =>
      tab(label, { colour }, colour === colouring),
    );
    return html(
      "div.toolbar",
      html("a", { href: listLink() }, "← Rollouts"),
      html("h2", `Rollout ${rollout.id}`),
      html("div.tabs", tab("Turns", { view: null }, !showsTokens), tab("Tokens", { view: "tokens" }, showsTokens)),
      showsTokens && rollout.has_tokens && html("div.tabs", colourings),
    );
  }

  async function content() {
    if (!showsTokens) {
      const findings = rollout.findings.map((finding) => findingElement(finding, rollout.id));
      return [
        findings.length > 0 && html("section.card", findings),
        transcript(rollout, params.q, (numberIn(params.turn) ?? 0) + 1),
      ];
    }
    if (rollout.has_tokens) return tokenCards(await get(`${path}/tokens`, {}, signal), colouring);
    return empty(
      "This rollout has no tokens",
      "Its agent used no model, or one that gives only text, or it ended before its prompt.",
    );
  }

  async function refresh(run) {
    if (rollout?.is_final && shown.generation === run.generation) return;
    try {
      rollout = await get(path, {}, signal);
    } catch (error) {
      if (error.status !== 400 && error.status !== 404) throw error;
      return void fill(element, empty("There is no such rollout", html("a", { href: listLink() }, "Go to the list")));
    }
    const text = JSON.stringify(rollout);
    if (text === shown?.text) return;
    const isFirst = shown === null;
    shown = { text, generation: run.generation };
    const aside = html("aside.card", facts(rollout), group(rollout, kept));
    fill(element, tabs(), html("div.rollout", html("div.stack", await content()), aside));
    const turn = element.querySelector(`.turn-${Math.trunc(numberIn(params.turn) ?? -1)}`);
    turn?.classList.add("chosen");
    if (isFirst) turn?.scrollIntoView({ block: "center" });
  }

  function onKey(key) {
    if (key === "Escape") {
      location.hash = listLink();
    } else if (key === "t") {
      go(path, { ...kept, view: showsTokens ? null : "tokens" });
    } else if (key === "j" || key === "k") {
      location.hash = neighbourInList(id, key === "j" ? 1 : -1) ?? location.hash;
    } else if (key === "[" || key === "]") {
      const members = rollout?.group_members ?? [];
      const next = members[members.findIndex((member) => member.id === id) + (key === "]" ? 1 : -1)];
      if (next) go(`rollouts/${next.id}`, kept);
    } else {
      return false;
    }
    return true;
  }

  return { element, refresh, onKey };
}
