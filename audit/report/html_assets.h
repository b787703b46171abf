// The page's style sheet and script. Its content security policy admits these two texts and nothing else.
#pragma once

#include <string_view>

namespace baton::audit {

inline constexpr std::string_view kPageStyle = R"css(
:root {
  color-scheme: light dark;
  --page: #f6f7f9; --card: #fff; --sunk: #f3f4f7; --line: #dfe2e8; --text: #1a1e26; --faint: #5d6675;
  --red: #b8232c; --red-wash: #fdebec; --amber: #875400; --amber-wash: #fdf1d6;
  --green: #17703a; --green-wash: #e3f6e9; --link: #1b5fc4;
  --s0: #1f6fd6; --s1: #d9730d; --s2: #0e9384; --s3: #9b4dca; --s4: #d6336c; --s5: #7c8a0b;
}
@media (prefers-color-scheme: dark) {
  :root {
    --page: #101319; --card: #181c24; --sunk: #11141b; --line: #2c323e; --text: #e4e7ed; --faint: #98a1b1;
    --red: #ff8b90; --red-wash: #3d1c21; --amber: #f0bd5b; --amber-wash: #382c12;
    --green: #6fd693; --green-wash: #14301f; --link: #7db2ff;
    --s0: #62a3ff; --s1: #ffa04d; --s2: #3fd0bf; --s3: #c792f0; --s4: #ff7aa8; --s5: #c0cf4a;
  }
}
* { box-sizing: border-box; scrollbar-color: var(--faint) var(--sunk) }
[hidden] { display: none !important }
body {
  max-width: 1240px; margin: 0 auto; padding: 32px 24px 64px; background: var(--page); color: var(--text);
  font: 14px/1.5 system-ui, -apple-system, "Segoe UI", sans-serif; overflow-wrap: anywhere;
}
h1 { margin: 0; font-size: 24px; line-height: 1.3 }
h2 { margin: 36px 0 2px; font-size: 17px }
h3 { margin: 0 0 4px; font-size: 14px }
p { margin: 4px 0 10px }
a { color: var(--link); text-decoration: none }
a:hover { text-decoration: underline }
code, pre { font: 12.5px/1.5 ui-monospace, "SF Mono", Menlo, Consolas, monospace }
.faint { color: var(--faint) }
.lead { font-size: 16px }
.label { margin: 10px 0 3px; color: var(--faint); font-size: 12px }
.card { padding: 14px 16px; background: var(--card); border: 1px solid var(--line); border-radius: 8px; min-width: 0 }
.alert { padding: 8px 14px; border-radius: 8px; background: var(--red-wash); color: var(--red) }

.figures { display: grid; grid-template-columns: repeat(auto-fit, minmax(130px, 1fr)); gap: 12px; margin-top: 16px }
.figures b { display: block; font-size: 28px; line-height: 1.25 }
.figures small { color: var(--faint); font-size: 12px }
.bad b { color: var(--red) }
.doubt b { color: var(--amber) }

.scroll { padding: 4px 16px; overflow-x: auto }
.scroll + .scroll { margin-top: 12px }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums }
th { color: var(--faint); font-size: 12px; font-weight: 500; text-align: left; white-space: nowrap }
th, td { padding: 7px 18px 7px 0 }
th:last-child, td:last-child { padding-right: 0 }
td { border-top: 1px solid var(--line); min-width: 140px }
.number { min-width: 0; text-align: right; white-space: nowrap }
.kind { font-weight: 600; white-space: nowrap }
.kind::before {
  content: ""; display: inline-block; width: 9px; height: 9px; margin-right: 6px; border-radius: 2px;
  background: var(--series, var(--faint));
}
.rate { white-space: nowrap }
.notes td:first-child { width: 34% }
.more summary { padding: 8px 0; color: var(--link) }
.kinds .kind { margin-right: 4px; font-weight: 400 }
.kinds span { display: inline-block; margin-right: 10px }

.s0 { --series: var(--s0) } .s1 { --series: var(--s1) } .s2 { --series: var(--s2) }
.s3 { --series: var(--s3) } .s4 { --series: var(--s4) } .s5 { --series: var(--s5) }
.all { --series: var(--faint) } .reward { --series: var(--green) }
.charts { display: flex; flex-wrap: wrap; gap: 12px }
.charts > :first-child { flex: 70 1 560px }
.charts > :nth-child(2) { flex: 42 1 336px }
.chart { display: block; width: 100%; max-height: 310px }
.chart text { fill: var(--faint); font-size: 11px }
.chart .grid { stroke: var(--line) }
.chart .hover { fill: transparent }
.chart .hover:hover { fill: var(--faint); fill-opacity: .15 }
.curve { fill: none; stroke: var(--series, var(--faint)); stroke-width: 1.7; stroke-linejoin: round }
/* Kinds often go together, and a dashed curve lets the one below it show. */
.chart .curve:is(.s1, .s3, .s5) { stroke-dasharray: 5 4 }
.curve.all { stroke-width: 4.5; stroke-opacity: .45 }
.area { fill: var(--series, var(--faint)); fill-opacity: .08 }
.onset line { stroke: var(--series); stroke-dasharray: 3 3 }
.chart .onset text { fill: var(--series); font-weight: 600; paint-order: stroke; stroke: var(--card); stroke-width: 4 }
.legend { display: flex; flex-wrap: wrap; gap: 2px 16px; margin-top: 6px; font-size: 12px }
.legend .kind { font-weight: 400 }
.spark { display: block; overflow: visible }
.bar { margin-right: 8px }
.bar rect { fill: var(--line) }
.bar rect + rect { fill: var(--red) }

.badge {
  padding: 1px 8px; border-radius: 10px; font-size: 12px; white-space: nowrap;
  background: var(--sunk); color: var(--faint);
}
.proven { background: var(--red-wash); color: var(--red) }
.suspected { background: var(--amber-wash); color: var(--amber) }
.paid { background: var(--red); color: var(--card) }
#filters { display: flex; flex-wrap: wrap; gap: 8px; align-items: center; margin-bottom: 10px }
input, select {
  max-width: 100%; padding: 6px 10px; border: 1px solid var(--line); border-radius: 6px;
  background: var(--card); color: inherit; font: inherit;
}
summary { cursor: pointer }
.example { margin-bottom: 8px; padding: 0 }
.example:target { border-color: var(--link) }
.example > summary { display: flex; flex-wrap: wrap; gap: 4px 12px; align-items: baseline; padding: 10px 16px }
.example > summary::before { content: "\25B8"; color: var(--faint) }
.example[open] > summary::before { content: "\25BE" }
.tags { display: flex; flex-wrap: wrap; gap: 4px 10px; align-items: baseline }
summary .tags { margin-left: auto }
summary .kind { font-weight: 400 }
.finding, .context { padding: 14px 16px; border-top: 1px solid var(--line) }
.finding { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(380px, 100%), 1fr)); gap: 12px 24px }
.finding > * { min-width: 0 }
.finding p { margin: 8px 0 }
.claim + .claim { margin-top: 20px }
.context { padding-block: 8px }
.context summary { color: var(--faint); padding: 2px 0 }
.context ol { margin: 4px 0; padding-left: 40px }
pre {
  max-height: 340px; margin: 0; padding: 8px 10px; overflow: auto; white-space: pre-wrap; tab-size: 4;
  background: var(--sunk); border: 1px solid var(--line); border-radius: 6px;
}
pre > * { display: block; margin: 0 -10px; padding: 0 10px; text-decoration: none }
ins { background: var(--green-wash); color: var(--green) }
del { background: var(--red-wash); color: var(--red) }
mark { background: var(--amber-wash); color: inherit }
)css";

inline constexpr std::string_view kPageScript = R"js(
const filters = document.getElementById("filters");
const examples = [...document.querySelectorAll(".example")];
function applyFilters() {
  const {words, kind, standing} = filters.elements;
  for (const example of examples) {
    const tags = example.dataset.tags.split(" ");
    example.hidden = [kind.value, standing.value].some(tag => tag && !tags.includes(tag)) ||
        !example.textContent.toLowerCase().includes(words.value.toLowerCase());
  }
  filters.elements.shown.value = `${examples.filter(example => !example.hidden).length} of ${examples.length}`;
}
if (filters) {
  filters.hidden = false;
  filters.addEventListener("input", applyFilters);
  filters.addEventListener("change", applyFilters);
  filters.addEventListener("submit", event => event.preventDefault());
  for (const link of document.querySelectorAll("a[href^='#example-']")) {
    link.addEventListener("click", () => {
      filters.reset();
      applyFilters();
      document.querySelector(link.hash).open = true;
    });
  }
  applyFilters();
}
)js";

}  // namespace baton::audit
