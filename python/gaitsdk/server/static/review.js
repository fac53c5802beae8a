// The review queue, and its keyboard shortcuts.

import { assignItems, eraseEntry, eraseIdentity, mergeIdentities, nameItems, rejectSamples } from "./actions.js";
import { getJson, getPages } from "./api.js";
import {
  createButton, createElement, createEmptyState, createName, describeEntry, formatCount, formatDateTime, formatPercent,
  watchVisibility,
} from "./dom.js";
import { createMedia } from "./media.js";
import { createMoreButton, navigate, runAction } from "./router.js";

const MIN_SHOWN_PROBABILITY = 0.01;
const MIN_UNCONFIRMED_MERGE_PROBABILITY = 0.2;
const KEY_HELP = [["J K", "move"], ["1 2 3", "this person"], ["X", "not this person"], ["N", "name"], ["E", "erase"]];
const MOVES = { j: 1, arrowright: 1, k: -1, arrowleft: -1 };
const main = document.querySelector("main");
let selectedIndex = 0;

export async function renderReview({ pageCount = 1 }) {
  const page = await getPages("review", {}, pageCount);
  if (!page.total) return [createEmptyState("Nothing to review", "Unsure samples and automatic identities appear here.")];
  const keyHelp = KEY_HELP.map(([keys, text]) =>
    createElement("span", {}, keys.split(" ").map((key) => createElement("kbd", {}, key)), text),
  );
  return [
    createElement(
      "div.toolbar",
      {},
      createElement("h1", {}, `${page.total.toLocaleString()} to review`),
      createElement("p.keys", {}, keyHelp),
    ),
    createElement("div.groups", {}, mergeGroups(page.items).map(createGroup)),
    createMoreButton(page, pageCount),
  ];
}

/** A person can have a group on each page. */
function mergeGroups(groups) {
  const merged = new Map();
  for (const group of groups) {
    const key = group.likely_identity ?? group;
    if (merged.has(key)) merged.get(key).items.push(...group.items);
    else merged.set(key, group);
  }
  return [...merged.values()];
}

function createGroup({ likely_identity: identity, items }) {
  const isNamed = identity != null && !items.some((item) => item.identity === identity);
  const openPerson = () => navigate({ view: "person", identity });
  const title = isNamed ? ["Likely ", createButton("button.link", createName(identity), openPerson)] : identity ? "Someone new" : "No likely match";
  const groupButton = isNamed
    ? createButton("button", `Confirm all ${items.length}`, () => runAction(() => assignItems(items, identity)))
    : createButton("button", `Name all ${items.length}…`, () => runAction(() => nameItems(items)));
  return createElement(
    "section.group",
    {},
    createElement("div.group-header", {}, isNamed && createReference(identity), createElement("h2", {}, title), items.length > 1 && groupButton),
    createElement("div.cards", {}, items.map(createCard)),
  );
}

/** Show a stored walk of the likely person, for comparison. */
function createReference(identity) {
  const element = createElement("div.reference", { title: "A stored walk of this person" });
  let isRequested = false;
  watchVisibility(element, async (isVisible) => {
    if (!isVisible || isRequested) return;
    isRequested = true;
    const page = await getJson("timeline", { identity, limit: 10 }).catch(() => null);
    const entry = page?.items.find((item) => item.has_poses || item.has_thumbnail);
    element.replaceChildren(...(entry ? [createMedia(entry)] : []));
    element.hidden = !entry;
  });
  return element;
}

function createCard(item) {
  const { identity, latest } = item;
  const title = identity ? createButton("button.link", createName(identity), () => navigate({ view: "person", identity })) : "Unsure";
  const subtitle = identity ? formatCount(item.sample_count, "sample") : `sample ${latest.sample_id}`;
  const candidates = item.candidates.filter((candidate, index) => !index || candidate.probability >= MIN_SHOWN_PROBABILITY);
  const erase = () => (identity ? eraseIdentity(identity) : eraseEntry(latest));
  return createElement(
    "article.card",
    { tabIndex: -1 },
    createMedia(latest),
    createElement(
      "div.description",
      {},
      createElement("h3", {}, title, " ", createElement("small", {}, subtitle)),
      createElement("p.detail", {}, formatDateTime(latest.time)),
      describeEntry(latest),
    ),
    createElement("ol.candidates", {}, candidates.map((candidate, index) => createCandidate(item, candidate, index))),
    createElement(
      "div.actions",
      {},
      createButton("button", "Name…", () => runAction(() => nameItems([item])), { ariaKeyShortcuts: "n" }),
      createButton("button.destructive", "Erase…", () => runAction(erase), { ariaKeyShortcuts: "e" }),
    ),
  );
}

function createCandidate(item, { identity, probability }, index) {
  const createChoice = (selector, symbol, label, key, action) =>
    createButton(selector, symbol, () => runAction(action), { title: label, ariaLabel: label, ariaKeyShortcuts: key });
  // A merge cannot be undone, so an unlikely one is confirmed first.
  const isDoubtfulMerge = item.identity && probability < MIN_UNCONFIRMED_MERGE_PROBABILITY;
  const accept = () => (isDoubtfulMerge ? mergeIdentities(item.identity, identity) : assignItems([item], identity));
  const row = createElement(
    "li",
    {},
    createElement("span.name", { title: identity }, createName(identity)),
    createElement("span.probability", {}, formatPercent(probability)),
    createChoice("button.accept", "✓", `This is ${identity}`, `${index + 1}`, accept),
    createChoice("button.reject", "✕", `Not ${identity}`, index ? null : "x", () => rejectSamples(item.sample_ids, identity)),
  );
  row.style.setProperty("--probability", `${100 * probability}%`);
  return row;
}

function getCards() {
  return [...main.querySelectorAll(".groups .card")];
}

function selectCard(index) {
  const cards = getCards();
  if (!cards.length) return null;
  selectedIndex = Math.max(0, Math.min(index, cards.length - 1));
  cards.forEach((card, cardIndex) => card.classList.toggle("selected", cardIndex === selectedIndex));
  return cards[selectedIndex];
}

function handleKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog")) return;
  const key = event.key.toLowerCase();
  const card = selectCard(selectedIndex + (MOVES[key] ?? 0));
  const button = [...(card?.querySelectorAll("button") ?? [])].find((element) => element.ariaKeyShortcuts === key);
  if (!card || !(button || MOVES[key])) return;
  event.preventDefault();
  const { top, bottom } = card.getBoundingClientRect();
  card.focus();
  // A key never acts on a card that is out of view, and a held key acts once.
  if (button && !event.repeat && bottom > 0 && top < innerHeight) button.click();
}

addEventListener("keydown", handleKey);
main.addEventListener("rendered", () => selectCard(selectedIndex));
for (const eventType of ["pointerdown", "focusin"]) {
  main.addEventListener(eventType, (event) => {
    const index = getCards().indexOf(event.target.closest(".card"));
    if (index >= 0) selectCard(index);
  });
}
