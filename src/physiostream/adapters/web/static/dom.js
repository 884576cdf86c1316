// Elements are only ever built here, from text nodes, so nobody's text can become markup.

/** `h("a.link", {href}, "text")`. Attributes that are false or null, and such children, are left out. */
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  if (classes.length) element.classList.add(...classes);
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** Replace what `parent` holds, unless nothing changed. The focus stays on the element with the same `data-key`. */
export function render(parent, ...children) {
  const fresh = h("div", {}, children);
  if (fresh.innerHTML === parent.innerHTML) return;
  if (isPressed && parent.matches(":hover")) {
    waiting.set(parent, [...fresh.childNodes]); // a button that is replaced in mid-click gets no click
    return;
  }
  waiting.delete(parent);
  const focused = parent.contains(document.activeElement) && document.activeElement;
  parent.replaceChildren(...fresh.childNodes);
  if (!focused) return;
  parent.tabIndex = -1;
  const successor = [...parent.querySelectorAll("[data-key]")].find((one) => one.dataset.key === focused.dataset.key);
  (successor ?? parent).focus({ preventScroll: true });
}

let isPressed = false;
const waiting = new Map();
addEventListener("pointerdown", () => (isPressed = true));
for (const type of ["pointerup", "pointercancel", "contextmenu"]) {
  addEventListener(type, () =>
    setTimeout(() => {
      isPressed = false;
      for (const [parent, children] of waiting) render(parent, children);
    }),
  );
}

export const button = (label, onclick, attributes = {}) =>
  h("button", { type: "button", "data-key": label, onclick, ...attributes }, label);

export const field = (label, control) => h("label.field", {}, h("span", {}, label), control);

export const select = (options, chosen, attributes = {}) =>
  h(
    "select",
    attributes,
    options.map(([value, label]) => h("option", { value, selected: String(value) === String(chosen) }, label)),
  );

export const empty = (title, ...advice) => h("div.empty", {}, h("h2", {}, title), h("p", {}, advice));

export function pager(offset, size, total, go) {
  if (total <= size && !offset) return null;
  const count = (number) => number.toLocaleString();
  return h(
    "div.pager",
    {},
    h(
      "span.muted",
      {},
      `${count(Math.min(offset + 1, total))}–${count(Math.min(offset + size, total))} of ${count(total)}`,
    ),
    button("Previous", () => go(Math.max(offset - size, 0)), { disabled: !offset }),
    button("Next", () => go(offset + size), { disabled: offset + size >= total }),
  );
}

/** The query of the page's address, which is where a view keeps its state. */
export const routeQuery = () => new URLSearchParams(location.hash.split("?")[1]);

export function queryString(values) {
  const query = new URLSearchParams(Object.entries(values).filter(([, value]) => value != null && value !== ""));
  return query.size ? `?${query}` : "";
}

export function remember(changes) {
  const query = queryString({ ...Object.fromEntries(routeQuery()), ...changes });
  history.replaceState(null, "", (location.hash.split("?")[0] || "#/") + query);
}
