// The changes that the page can make. Each resolves to a message for the user, or to null if it was cancelled.

import { getJson, postJson } from "./api.js";
import { askForName, askToErase, askToMerge } from "./dialogs.js";
import { createElement, createName, formatCount, formatDateTime } from "./dom.js";
import { clearMediaCache, createMedia } from "./media.js";

const MAX_PREVIEW_COUNT = 4;

/** Give review items to an identity. An automatic identity is renamed, or merged if the name is taken. */
export async function assignItems(items, name) {
  for (const { identity } of items.filter((item) => item.identity && item.identity !== name)) {
    await postJson("rename", { old: identity, new: name, merge: true });
  }
  const sampleIds = items.filter((item) => !item.identity).flatMap((item) => item.sample_ids);
  if (sampleIds.length) await postJson("assign", { sample_ids: sampleIds, identity: name });
  return `Assigned to ${name}.`;
}

/** Unlike the list of identities, a timeline also resolves the aliases that merges leave. */
async function isNameTaken(identity) {
  try {
    await getJson("timeline", { identity, limit: 1 });
    return true;
  } catch (error) {
    if (error.status === 404) return false;
    throw error;
  }
}

/** Ask for a name, and confirm a merge that the user may not have expected. */
async function chooseName(title, currentName) {
  const answer = await askForName(title, currentName);
  if (!answer || answer.exists || answer.name === currentName) return answer?.name;
  const exists = await isNameTaken(answer.name);
  const text = "Someone in the gallery already has this name. Merge only if they are the same person.";
  return !exists || (await askToMerge(["Merge with ", createName(answer.name), "?"], text)) ? answer.name : null;
}

export async function nameItems(items) {
  const name = await chooseName("Who is this?", null);
  return name && assignItems(items, name);
}

/** Resolves to the new name. */
export async function renameIdentity(identity) {
  const name = await chooseName(["Rename or merge ", createName(identity)], identity);
  if (name) await postJson("rename", { old: identity, new: name, merge: true });
  return name;
}

export async function mergeIdentities(source, into) {
  const title = ["Merge ", createName(source), " into ", createName(into), "?"];
  if (!(await askToMerge(title, "Their samples and sightings become one person's."))) return null;
  await postJson("merge", { source, into });
  return `Merged into ${into}.`;
}

export async function rejectSamples(sampleIds, identity) {
  await postJson("reject", { sample_ids: sampleIds, identity });
  return `Recorded that this is not ${identity}.`;
}

/** Erase the sample of a timeline entry, or its sighting if it has no sample. */
export async function eraseEntry(entry) {
  const noun = entry.sample_id ? "sample" : "sighting";
  const lines = [
    `1 ${noun} from ${formatDateTime(entry.time)}${entry.source ? `, ${entry.source}` : ""}`,
    entry.sample_id && entry.sighting_id && "its sighting",
    entry.has_poses && "its poses",
    entry.has_thumbnail && "its thumbnail",
  ];
  if (!(await askToErase(`Erase this ${noun}?`, lines.filter(Boolean), [createMedia(entry)]))) return null;
  if (entry.sample_id) await postJson("remove/samples", { sample_ids: [entry.sample_id] });
  else await postJson("remove/sightings", { sighting_ids: [entry.sighting_id] });
  clearMediaCache();
  return `Erased 1 ${noun}.`;
}

function describeRelatedData({ unsure_sample_ids, automatic_identities, automatic_sample_ids }) {
  const parts = [
    unsure_sample_ids.length && formatCount(unsure_sample_ids.length, "unsure sample"),
    automatic_sample_ids.length && `${formatCount(automatic_sample_ids.length, "sample")} of ${automatic_identities.join(", ")}`,
  ];
  return parts.filter(Boolean).join(" and ");
}

export async function eraseIdentity(identity) {
  const [plan, timeline] = await Promise.all([
    postJson("remove", { identity, dry_run: true }),
    getJson("timeline", { identity, limit: MAX_PREVIEW_COUNT }),
  ]);
  const [related, duplicates] = [describeRelatedData(plan), plan.likely_duplicates.join(", ")];
  const checkbox = createElement("input", { type: "checkbox", checked: true });
  const details = [
    related && createElement("label.option", {}, checkbox, `Also erase ${related}, which may be this person.`),
    duplicates && createElement("p.note", {}, `Probably the same person, and not erased: ${duplicates}.`),
  ];
  const lines = [formatCount(plan.sample_ids.length, "sample"), "the name, and any poses, thumbnails and sightings"];
  const title = ["Erase ", createName(identity), "?"];
  if (!(await askToErase(title, lines, timeline.items.map(createMedia), details.filter(Boolean)))) return null;
  let { sample_ids: erasedIds } = plan;
  if (checkbox.checked) {
    const removal = await postJson("remove", { identity });
    erasedIds = [...removal.sample_ids, ...removal.unsure_sample_ids, ...removal.automatic_sample_ids];
  } else {
    await postJson("remove/samples", { sample_ids: erasedIds });
  }
  clearMediaCache();
  return `Erased ${formatCount(erasedIds.length, "sample")}.`;
}
