// The list of people, and one person's timeline.

import { eraseEntry, eraseIdentity, rejectSamples, renameIdentity } from "./actions.js";
import { getPages } from "./api.js";
import {
  createButton, createElement, createEmptyState, createName, describeEntry, formatCount, formatDate, formatDateTime, formatTime,
} from "./dom.js";
import { createMedia } from "./media.js";
import { createMoreButton, navigate, replaceState, runAction } from "./router.js";

export async function renderPeople({ search = "", pageCount = 1 }) {
  const results = createElement("div", {}, await createPeopleList(search, pageCount));
  const input = createElement("input", { type: "search", placeholder: "Search names", ariaLabel: "Search names", value: search });
  input.oninput = async () => {
    const text = input.value;
    replaceState({ search: text, pageCount: 1 });
    const elements = await createPeopleList(text, 1).catch((error) => [error.message]);
    if (text === input.value) results.replaceChildren(...elements);
  };
  return [createElement("div.toolbar", {}, createElement("h1", {}, "People"), input), results];
}

async function createPeopleList(search, pageCount) {
  const page = await getPages("identities", { search }, pageCount);
  if (!page.total) return [createEmptyState("Nobody found", search ? "No name contains this text." : "The gallery is empty.")];
  const rows = page.items.map(({ identity, named_by_user, sample_count, last_seen }) =>
    createButton(
      "button.person",
      [
        createElement("span.name", {}, createName(identity), !named_by_user && createElement("span.badge", {}, "automatic")),
        createElement("span.detail", {}, formatCount(sample_count, "sample")),
        createElement("span.detail", {}, formatDateTime(last_seen)),
      ],
      () => navigate({ view: "person", identity }),
    ),
  );
  return [createElement("div.list", {}, rows), createMoreButton(page, pageCount)].filter(Boolean);
}

export async function renderPerson({ identity, pageCount = 1 }) {
  const page = await getPages("timeline", { identity }, pageCount);
  const rename = async () => {
    const name = await renameIdentity(identity);
    if (name) replaceState({ identity: name });
    return name && `Saved as ${name}.`;
  };
  const days = new Map();
  for (const entry of page.items) days.set(formatDate(entry.time), [...(days.get(formatDate(entry.time)) ?? []), entry]);
  const isLastSample = !page.next_cursor && page.items.filter((entry) => entry.sample_id).length === 1;
  return [
    createElement(
      "div.toolbar",
      {},
      createElement("h1", {}, createName(identity), " ", createElement("small", {}, formatCount(page.total, "entry", "entries"))),
      createElement(
        "div.actions",
        {},
        createButton("button", "Rename or merge…", () => runAction(rename)),
        createButton("button.destructive", "Erase person…", () => runAction(() => leaveAfter(eraseIdentity(identity)))),
      ),
    ),
    createElement(
      "div.timeline",
      {},
      [...days].map(([day, entries]) => {
        const cards = entries.map((entry) => createEntry(entry, identity, isLastSample && entry.sample_id));
        return createElement("section.group", {}, createElement("h2", {}, day), createElement("div.cards", {}, cards));
      }),
    ),
    createMoreButton(page, pageCount),
  ];
}

/** Return to the list after a change that removes the person. */
async function leaveAfter(change) {
  const message = await change;
  if (message) replaceState({ view: "people", identity: null, pageCount: 1 });
  return message;
}

function createEntry(entry, identity, removesPerson) {
  const run = (action) => runAction(() => (removesPerson ? leaveAfter(action()) : action()));
  const origin = entry.labelled_by_user ? "labelled" : entry.sample_id ? "matched" : "seen";
  return createElement(
    "article.card",
    {},
    createMedia(entry),
    createElement("div.description", {}, createElement("h3", {}, formatTime(entry.time), " ", createElement("small", {}, origin)), describeEntry(entry)),
    createElement(
      "div.actions",
      {},
      entry.sample_id && createButton("button", "Not this person", () => run(() => rejectSamples([entry.sample_id], identity))),
      createButton("button.destructive", "Erase…", () => run(() => eraseEntry(entry))),
    ),
  );
}
