// A rollout's token sequences, with what the trainer makes of each token.
import { fill, html, inPortions } from "./dom.js";
import { count, figure, percent, signed } from "./format.js";

const PORTION = 5000;
const MASKS = {
  given: "given to the model: no loss",
  trained: "trained",
  sampled: "sampled, and not trained on",
  stale: "masked: too stale",
  audit: "masked by the audit",
};

function sequenceCard(sequence, title, advantage, colouring) {
  const { ids, texts, logprobs, masks, weight_versions: versions } = sequence;
  const trainedTone = advantage > 0 ? "raised" : advantage < 0 ? "lowered" : "level";
  const toneOf = (mask) => (mask === "trained" ? trainedTone : mask);
  const distinctVersions = [...new Set(versions)].filter(Boolean);
  const readout = html("p.readout", { role: "status" }, html("span.faint", "Point at a token, or use the arrow keys."));
  let chosen = null;

  function token(id, index) {
    const isSampled = masks[index] !== "given";
    const tone =
      !isSampled || colouring === "mask"
        ? toneOf(masks[index])
        : colouring === "probability"
          ? "surprise"
          : `version-${distinctVersions.indexOf(versions[index]) % 4}`;
    const style = tone === "surprise" && { "--surprise": `${Math.round(75 * (1 - Math.exp(logprobs[index])))}%` };
    const text = texts ? texts[index].replaceAll("\r", "␍").replaceAll("\n", "↵\n") : `${id} `;
    return html(`span.token.${tone}`, { "data-index": index, "data-mask": masks[index], style }, text);
  }

  function choose(element) {
    if (!element?.matches(".token")) return;
    chosen?.classList.remove("chosen");
    chosen = element;
    chosen.classList.add("chosen");
    const index = Number(element.dataset.index);
    const facts = [`position ${index}`, `id ${ids[index]}`, MASKS[masks[index]]];
    if (masks[index] === "trained") facts.push(`advantage ${signed(advantage)}`);
    if (masks[index] !== "given") {
      facts.push(
        `log-probability ${figure(logprobs[index])} (${percent(Math.exp(logprobs[index]))})`,
        `weights ${versions[index]}`,
      );
    }
    fill(readout, texts && html("code.chip", JSON.stringify(texts[index])), " ", facts.join(" · "));
  }

  function onkeydown(event) {
    const side = { ArrowLeft: "previousElementSibling", ArrowRight: "nextElementSibling" }[event.key];
    if (!side) return;
    event.preventDefault();
    choose(chosen ? chosen[side] : text.firstElementChild);
    chosen.scrollIntoView({ block: "nearest" });
  }

  const text = html("div.tokens", { tabindex: 0, onkeydown, onpointerover: (event) => choose(event.target) });
  const tally = (mask) => {
    const number = masks.filter((other) => other === mask).length;
    const label = mask === "trained" ? `trained, with advantage ${signed(advantage)}` : MASKS[mask];
    return (
      number > 0 &&
      html("span", html(`span.token.${colouring === "mask" ? toneOf(mask) : ""}`, figure(number)), ` ${label}`)
    );
  };
  return html(
    "section.card.sequence",
    html(
      "div.heading",
      html("h3", `${title}: ${count(ids.length, "token")}`),
      html("div.legend", Object.keys(MASKS).map(tally)),
    ),
    inPortions(text, ids, PORTION, "tokens", token),
    readout,
  );
}

// `colouring` is "mask", "probability" or "weights".
export function tokenCards({ sequences, advantage, tokenizer_error: error }, colouring) {
  const title = (index) => (sequences.length > 1 ? `Sequence ${index}` : "Sequence");
  const card = (sequence, index) => sequenceCard(sequence, title(index), advantage, colouring);
  return [
    error && html("p.alert", `The tokens are shown as ids, since the model's tokenizer cannot be read: ${error}`),
    inPortions(html("div.stack"), sequences, 10, "sequences", card),
  ];
}
