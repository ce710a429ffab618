/** The confirmation dialog, and the dialog that picks a speaker or a recording. */
import { fetchDocument, showNotice } from "./api.js";

/** Return the value of the button that closes `dialog`, or "" if it is dismissed. */
function showDialog(dialog, title) {
  dialog.querySelector("h2").textContent = title;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue), { once: true });
  });
}

export async function requestConfirmation(title, text, buttonLabel, className = "primary") {
  const dialog = document.getElementById("confirmation");
  dialog.querySelector("p").textContent = text;
  Object.assign(dialog.querySelector("[value=confirm]"), { textContent: buttonLabel, className });
  return Boolean(await showDialog(dialog, title));
}

/** Return the buttons for the "speakers" or "recordings" whose names contain `query`. */
export async function fetchChoices(kind, query, parameters = {}) {
  return (await fetchDocument(`/choices/${kind}?${new URLSearchParams({ q: query, ...parameters })}`)).body;
}

export const readChoice = (button) => ({
  id: Number(button.value),
  name: button.querySelector("bdi").textContent,
});

/** Return `{id, name}` of the chosen item, with a null `id` for a new speaker; or undefined. */
export async function pickItem(kind, title, { excludedId, allowNew = false, parameters } = {}) {
  const dialog = document.getElementById("picker");
  const [input, list] = [dialog.querySelector("input"), dialog.querySelector(".choices")];
  const updateChoices = async () => {
    const query = input.value;
    const choices = await fetchChoices(kind, query, parameters);
    choices.querySelector(`[value="${excludedId}"]`)?.remove();
    if (query === input.value) list.replaceChildren(...choices.children);
  };
  input.value = "";
  await updateChoices();
  let pendingUpdate;
  input.oninput = () => {
    pendingUpdate = updateChoices().catch(({ message }) => showNotice(message, { isImportant: true }));
  };
  dialog.onkeydown = async (event) => {
    const stops = [input, ...list.querySelectorAll("button")];
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) {
      event.preventDefault();
      stops[stops.indexOf(event.target) + step]?.focus();
    } else if (event.key === "Enter" && event.target === input) {
      event.preventDefault();
      await pendingUpdate;
      list.querySelector("button")?.click();
    }
  };
  dialog.querySelector("[value=new]").hidden = !allowNew;
  const value = await showDialog(dialog, title);
  if (value === "new") return { id: null, name: "a new speaker" };
  return value ? readChoice(list.querySelector(`[value="${value}"]`)) : undefined;
}
