// Modal dialogs. Each resolves to the user's answer, or to null if it was dismissed.

import { getJson } from "./api.js";
import { createButton, createElement, formatCount } from "./dom.js";

function showDialog(title, content, confirmButton, { isDestructive = false } = {}) {
  const cancelButton = createButton("button", "Cancel", () => dialog.close(), { autofocus: isDestructive });
  const form = createElement(
    "form",
    { onsubmit: (event) => (event.preventDefault(), dialog.close("confirmed")) },
    createElement("h2", {}, title),
    content,
    createElement("div.actions", {}, cancelButton, confirmButton),
  );
  const dialog = document.body.appendChild(createElement("dialog", {}, form));
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "confirmed" || null);
    };
  });
}

/** Ask for a name, and suggest existing ones. Resolves to the name and whether the user saw that it exists. */
export async function askForName(title, currentName = null) {
  const suggestions = createElement("datalist", { id: "names" });
  const input = createElement("input", { required: true, autocomplete: "off", ariaLabel: "Name", pattern: ".*\\S.*" });
  const note = createElement("p.note", {}, "Enter a new name, or the name of someone in the gallery.");
  const button = createElement("button.primary", {}, "Save");
  let existingName = null;
  input.setAttribute("list", suggestions.id);
  input.oninput = async () => {
    const name = input.value.trim();
    const page = await getJson("identities", { search: name, limit: 20 }).catch(() => null);
    if (!page || name !== input.value.trim()) return;
    const others = page.items.filter((entry) => entry.identity !== currentName);
    const match = others.find((entry) => entry.identity === name);
    existingName = match?.identity;
    suggestions.replaceChildren(...others.map((entry) => createElement("option", { value: entry.identity })));
    note.textContent = match ? `This person exists, with ${formatCount(match.sample_count, "sample")}.` : "This is a new name.";
    button.textContent = match ? "Merge" : "Save";
  };
  const isConfirmed = await showDialog(title, [input, suggestions, note], button);
  return isConfirmed && { name: input.value.trim(), exists: existingName === input.value.trim() };
}

export function askToMerge(title, text) {
  return showDialog(title, createElement("p", {}, text), createElement("button.primary", {}, "Merge"));
}

/** `lines` list what will be erased, and `previews` are elements that show it. `details` follow them. */
export function askToErase(title, lines, previews, details = []) {
  const content = [
    createElement("div.previews", {}, previews),
    createElement("p", {}, "This erases, permanently:"),
    createElement("ul", {}, lines.map((line) => createElement("li", {}, line))),
    ...details,
  ];
  return showDialog(title, content, createElement("button.danger", {}, "Erase"), { isDestructive: true });
}
