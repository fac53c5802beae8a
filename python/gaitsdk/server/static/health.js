// The gallery's health, with advice.

import { mergeIdentities } from "./actions.js";
import { getJson, postJson } from "./api.js";
import { createButton, createElement, createEmptyState, createName, formatCount, formatPercent } from "./dom.js";
import { navigate, runAction } from "./router.js";

export async function renderHealth() {
  const { health, advice } = await getJson("health");
  const identifiedFraction = health.expected_miss_rate == null ? null : 1 - health.expected_miss_rate;
  const figures = [
    ["Separation", health.separation, `from ${formatCount(health.examined, "held-out sample")}`],
    ["Identified", formatPercent(identifiedFraction), "known as the right person"],
    ["Rank-1", formatPercent(health.rank1), "right person is the best candidate"],
    ["Unsure", health.unsure.toLocaleString(), "samples without an identity"],
  ];
  const tiles = figures.map(([label, value, note]) =>
    createElement("div.tile", {}, createElement("h2", {}, label), createElement("strong", {}, value), createElement("p.note", {}, note)),
  );
  return [
    createElement("div.toolbar", {}, createElement("h1", {}, "Health")),
    createElement("div.tiles", {}, tiles),
    advice.length ? createElement("div.list", {}, advice.map(createAdvice)) : createEmptyState("No advice", "No problem was found."),
  ];
}

async function resolveGallery() {
  const { assigned, merged } = await postJson("resolve");
  const mergedCount = formatCount(Object.keys(merged).length, "identity", "identities");
  return `Assigned ${formatCount(Object.keys(assigned).length, "sample")}, and merged ${mergedCount}.`;
}

function createAdvice({ kind, message, identities }) {
  const buttons = identities.map((identity) => createButton("button", createName(identity), () => navigate({ view: "person", identity })));
  if (kind === "duplicate") buttons.push(createButton("button.primary", "Merge…", () => runAction(() => mergeIdentities(identities[1], identities[0]))));
  if (kind === "unsure_backlog") buttons.push(createButton("button.primary", "Resolve", () => runAction(resolveGallery)));
  return createElement("div.advice", {}, createElement("p", {}, message), createElement("div.actions", {}, buttons));
}
