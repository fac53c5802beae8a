// Building elements. Strings always become text nodes, so that a name or metadata is never parsed as markup.

/** `selector` is a tag name followed by class names, as in "p.note". Children that are null or false are skipped. */
export function createElement(selector, properties = {}, ...children) {
  const [tagName, ...classNames] = selector.split(".");
  const element = Object.assign(document.createElement(tagName), properties);
  element.classList.add(...classNames);
  element.append(...children.flat().filter((child) => child != null && child !== false));
  return element;
}

export function createButton(selector, label, onClick, properties = {}) {
  // The second click of a double click would land on whatever has replaced the button.
  const onclick = (event) => event.detail > 1 || onClick();
  return createElement(selector, { type: "button", onclick, ...properties }, label);
}

/** Isolate a name, so that right-to-left text in it cannot reorder the words around it. */
export function createName(name) {
  return createElement("bdi", {}, name);
}

export function createEmptyState(title, text) {
  return createElement("div.empty", {}, createElement("h2", {}, title), createElement("p", {}, text));
}

export function formatCount(count, singular, plural = `${singular}s`) {
  return `${count.toLocaleString()} ${count === 1 ? singular : plural}`;
}

export function formatPercent(fraction) {
  if (fraction == null) return "–";
  return fraction > 0 && fraction < 0.005 ? "<1%" : `${Math.round(100 * fraction)}%`;
}

function createTimeFormatter(options) {
  const format = new Intl.DateTimeFormat(undefined, options);
  return (seconds) => (Number.isNaN(new Date(1000 * seconds).getTime()) ? "–" : format.format(1000 * seconds));
}

export const formatDateTime = createTimeFormatter({ dateStyle: "medium", timeStyle: "short" });
export const formatDate = createTimeFormatter({ dateStyle: "full" });
export const formatTime = createTimeFormatter({ timeStyle: "medium" });

/** Return the lines that give a timeline entry's source and metadata. */
export function describeEntry({ source, metadata }) {
  const fields = Object.entries(metadata ?? {}).map(
    ([key, value]) => `${key}: ${typeof value === "string" ? value : JSON.stringify(value)}`,
  );
  const lines = [source, fields.join(", ").slice(0, 500)].filter(Boolean);
  return lines.map((line) => createElement("p.detail", { title: line }, line));
}

const visibilityCallbacks = new WeakMap();
const visibilityObserver = new IntersectionObserver(
  (entries) => entries.forEach((entry) => visibilityCallbacks.get(entry.target)(entry.isIntersecting)),
  { rootMargin: "200px" },
);

/** Call `callback(isVisible)` whenever `element` enters or leaves the viewport. */
export function watchVisibility(element, callback) {
  visibilityCallbacks.set(element, callback);
  visibilityObserver.observe(element);
}
