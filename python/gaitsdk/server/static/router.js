// Showing a view, and showing it again after each change. Names stay out of the URL, which browsers record.

import { getJson } from "./api.js";
import { createButton, createElement, formatCount } from "./dom.js";

const STATUS_MILLISECONDS = 5000;
const main = document.querySelector("main");
const statusLine = document.getElementById("status");
const views = {};
let renderCount = 0;
let statusTimer;
let isChanging = false;

/** `render(state)` resolves to the view's elements. `tab` is the navigation button that it belongs to. */
export function registerView(name, render, tab = name) {
  views[name] = { render, tab };
}

export function navigate(state) {
  history.pushState(state, "", `#${views[state.view].tab}`);
  scrollTo(0, 0);
  return showView();
}

export function replaceState(changes) {
  history.replaceState({ ...getState(), ...changes }, "");
}

function getState() {
  const view = location.hash.slice(1);
  return history.state ?? { view: Object.hasOwn(views, view) ? view : "review" };
}

export function showView() {
  main.replaceChildren(createElement("p.loading", {}, "Loading…"));
  return refreshView();
}

export async function refreshView() {
  const state = getState();
  const renderId = ++renderCount;
  for (const button of document.querySelectorAll("nav button")) {
    button.ariaCurrent = button.dataset.view === views[state.view].tab ? "page" : null;
  }
  try {
    const [elements] = await Promise.all([views[state.view].render(state), refreshSummary()]);
    if (renderId === renderCount) main.replaceChildren(...elements.filter(Boolean));
  } catch (error) {
    const retryButton = createButton("button", "Try again", showView);
    if (renderId === renderCount) main.replaceChildren(createElement("div.empty", {}, createElement("p", {}, error.message), retryButton));
  }
  main.dispatchEvent(new Event("rendered"));
}

async function refreshSummary() {
  const summary = await getJson("gallery");
  const pendingCount = summary.unsure_count + summary.automatic_identity_count;
  const counts = [formatCount(summary.identity_count, "person", "people"), formatCount(summary.sample_count, "sample")];
  document.getElementById("summary").textContent = counts.join(" · ");
  Object.assign(document.getElementById("pending-count"), { textContent: pendingCount.toLocaleString(), hidden: !pendingCount });
}

function showStatus(message, isError = false) {
  Object.assign(statusLine, { textContent: message, hidden: false, className: isError ? "error" : "" });
  clearTimeout(statusTimer);
  statusTimer = setTimeout(() => (statusLine.hidden = true), STATUS_MILLISECONDS * (isError ? 3 : 1));
}

/** Run a function from actions.js. One runs at a time, so that no input acts on an outdated view. */
export async function runAction(action) {
  if (isChanging) return;
  main.ariaBusy = isChanging = true;
  try {
    const message = await action();
    if (message) await refreshView().then(() => showStatus(message));
  } catch (error) {
    await refreshView().then(() => showStatus(error.message, true));
  } finally {
    main.ariaBusy = isChanging = false;
  }
}

/** Return a button that adds a page to the current view, or null after the last page. */
export function createMoreButton(page, pageCount) {
  const showMore = () => (replaceState({ pageCount: pageCount + 1 }), refreshView());
  return page.next_cursor && createButton("button.more", "Show more", showMore);
}
