// Building elements. A string only ever becomes a text node, so nothing that a model wrote can become markup.

const UNSEEN = /[\0-\x08\x0b-\x1f\x7f-\x9f\u200e\u200f\u202a-\u202e\u2066-\u2069]/g;

// Spells out the characters that would hide or reorder what is around them.
function visible(text) {
  return text.replaceAll("\r\n", "\n").replace(UNSEEN, (character) => {
    const code = character.charCodeAt(0);
    return code < 0x20 ? String.fromCharCode(0x2400 + code) : `\\u${code.toString(16).padStart(4, "0")}`;
  });
}

const isPresent = (value) => value !== null && value !== undefined && value !== false;

// Replaces an element's children. Lists are flattened, and null and false are left out.
export function fill(element, ...children) {
  const fragment = document.createDocumentFragment();
  for (const child of children.flat(Infinity).filter(isPresent)) {
    fragment.append(child instanceof Node ? child : visible(String(child)));
  }
  element.replaceChildren(fragment);
  return element;
}

function build(element, classes, children) {
  if (classes.length) element.setAttribute("class", classes.filter(Boolean).join(" "));
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes).filter(([, value]) => isPresent(value))) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.entries(value).forEach((entry) => element.style.setProperty(...entry));
    else element.setAttribute(name, value);
  }
  return fill(element, children);
}

// html("a.button", {href}, "text"). The attributes may be left out.
export function html(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElement(tag), classes, children);
}

export function svg(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, children);
}

export const empty = (title, ...explanation) => html("div.empty", html("h2", title), html("p", explanation));

export const tile = (label, value, note, tone = "") =>
  html(`div.card.tile.${tone}`, html("span", label), html("b", value), html("small", note));

// A heading that starts with "#" is that of a column of numbers.
export function table(headings, body) {
  const cells = headings.map((text) => html(text.startsWith("#") ? "th.number" : "th", text.replace("#", "")));
  return html("div.card.scroll", html("table", html("thead", html("tr", cells)), body));
}

// The text, with each occurrence of `wanted` marked.
export function marked(text, wanted) {
  if (!wanted) return text;
  const pattern = new RegExp(`(${wanted.replace(/[.*+?^${}()|[\]\\]/g, "\\$&")})`, "i");
  return text.split(pattern).map((piece, index) => (index % 2 ? html("mark", piece) : piece));
}

// Shows `items` so many at a time, since a browser takes seconds to lay out a hundred thousand elements.
export function inPortions(container, items, portion, noun, render) {
  let shown = 0;
  const button = html("button.more", { onclick: showMore });
  function showMore() {
    const next = items.slice(shown, shown + portion).map((item, index) => render(item, shown + index));
    shown += next.length;
    button.before(fill(document.createDocumentFragment(), next));
    fill(button, `Show more (${(items.length - shown).toLocaleString("en")} ${noun} left)`);
    if (shown === items.length) button.remove();
  }
  container.append(button);
  showMore();
  return container;
}

// Calls `draw` with the element's width, now that it has one and whenever that changes.
export function onWidth(element, draw) {
  let last = 0;
  new ResizeObserver(([entry]) => {
    const width = Math.floor(entry.contentRect.width);
    if (width > 0 && width !== last) draw(width);
    last = width;
  }).observe(element);
}

// Tells a drag across `element` from a click on it. Positions are in pixels from its left edge.
export function onDragOrClick(element, { drag, click }) {
  const position = (event) => event.clientX - element.getBoundingClientRect().left;
  element.addEventListener("pointerdown", (down) => {
    if (down.button !== 0) return;
    const start = position(down);
    const band = element.appendChild(html("div.band"));
    const ended = new AbortController();
    const listen = (type, listener) => addEventListener(type, listener, { signal: ended.signal });
    const extent = (event) => [Math.min(start, position(event)), Math.max(start, position(event))];
    const end = () => {
      ended.abort();
      band.remove();
    };
    listen("pointermove", (event) => {
      const [left, right] = extent(event);
      Object.assign(band.style, { left: `${left}px`, width: `${right - left}px` });
    });
    listen("pointercancel", end);
    listen("pointerup", (event) => {
      end();
      const [left, right] = extent(event);
      if (right - left > 6) drag(left, right);
      else click(start, event);
    });
  });
}
