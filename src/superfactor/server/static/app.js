/** What every page does: the `data-action` buttons, filters, shortcuts and dropped files. */
import { createElement } from "/component/elements.js";
import { player } from "/component/player.js";
import { applyCorrection, callApi, createHandler, refreshPage, showNotice } from "./api.js";
import { fetchChoices, pickItem, readChoice, requestConfirmation } from "./dialogs.js";
import { listDroppedFiles, uploadFiles } from "./jobs.js";

const FILTER_DELAY_MILLISECONDS = 150;

const mergeSpeaker = (id, target) =>
  applyCorrection(`Merged into ${target.name}.`, "POST", `speakers/${id}/merge`, { target_id: target.id });

/** Rename the speaker `id`, or offer a merge if another speaker has that `name`. */
async function saveName(id, name) {
  const owner = [...(await fetchChoices("speakers", name)).querySelectorAll("button")]
    .map(readChoice)
    .find((choice) => choice.id !== Number(id) && choice.name.toLowerCase() === name.toLowerCase());
  if (!owner) return applyCorrection(`Named ${name}.`, "PATCH", `speakers/${id}`, { name });
  const title = `${owner.name} is already in the archive`;
  const text = "If this is the same person, merge the two. If not, use another name.";
  if (await requestConfirmation(title, text, "Merge")) await mergeSpeaker(id, owner);
}

/** Each action takes the `dataset` of its button, and the button. */
const actions = {
  play({ recording, ...range }, button) {
    if (player.isPlaying && player.request.owner === button) return player.pause();
    const [start, end] = [Number(range.start), Number(range.end)];
    const query = new URLSearchParams({ start, end, ...(range.channel && { channel: range.channel }) });
    const url = `/v1/recordings/${recording}/audio?${query}`;
    player.play({ url, offset: start, start, end, owner: button });
  },

  rename({ id, name }, button) {
    const input = createElement("input", { value: name, ariaLabel: "Name", placeholder: "Name", required: true });
    const form = createElement("form", { className: "rename" },
      input, createElement("button", { className: "primary" }, "Save"),
      createElement("button", { type: "reset" }, "Cancel"));
    form.onreset = () => {
      form.remove();
      button.focus();
    };
    form.addEventListener("keydown", ({ key }) => key === "Escape" && form.reset());
    form.onsubmit = createHandler((event) => {
      event.preventDefault();
      const newName = input.value.trim();
      form.reset();
      return newName && newName !== name && saveName(id, newName);
    });
    button.after(form);
    input.focus();
    input.select();
  },

  async merge({ id, name }) {
    const target = await pickItem("speakers", `Who is ${name} the same person as?`, { excludedId: id });
    if (target) await mergeSpeaker(id, target);
  },

  detach: ({ id }) => applyCorrection("Detached as a new speaker.", "POST", `appearances/${id}/detach`),
  accept: ({ id }) => applyCorrection("Linked as one person.", "POST", `suggestions/${id}/accept`),
  reject: ({ id }) => applyCorrection("Kept as two people.", "POST", `suggestions/${id}/reject`),

  async undo() {
    const { description } = await callApi("POST", "undo");
    // The page's own speaker no longer exists if the correction created them.
    await refreshPage().catch(() => location.assign("/"));
    showNotice(`Undone: ${description}.`);
  },

  async deleteSpeaker({ id, name }) {
    const text = "This erases their name, their voice data and the undo history. It cannot be undone. The audio files stay.";
    if (!(await requestConfirmation(`Delete ${name}?`, text, "Delete", "danger"))) return;
    await callApi("DELETE", `speakers/${id}`);
    location.replace("/");
  },

  async deleteRecording({ id, name }) {
    const text = "This erases its turns, text and voice data, and the undo history. It cannot be undone. An uploaded copy is deleted; a file in your own directories stays.";
    if (!(await requestConfirmation(`Delete ${name}?`, text, "Delete", "danger"))) return;
    await callApi("DELETE", `recordings/${id}`);
    location.replace("/recordings");
  },
};
const handlers = Object.fromEntries(
  Object.entries(actions).map(([name, action]) => [name, createHandler(action)]),
);

document.addEventListener("click", ({ target, detail: clickCount }) => {
  const button = target.closest("[data-action]");
  // The second click of a double click could land on the next item, after a refresh.
  if (button && (clickCount < 2 || button.matches(".play"))) {
    handlers[button.dataset.action](button.dataset, button);
  }
});

player.addEventListener("change", () => {
  const owner = player.request?.owner;
  for (const button of document.querySelectorAll(".play:enabled")) {
    button.ariaPressed = player.isPlaying && button === owner;
  }
  if (player.hasFailed && owner.matches(".play")) {
    showNotice("The audio cannot be played. Its file may have been moved or changed.", { isImportant: true });
  }
});

document.addEventListener("pagerefresh", () => {
  if (player.isPlaying && !player.request.owner.isConnected) player.pause();
});

document.addEventListener("keydown", (event) => {
  if (event.target.closest("input, select, dialog")) return;
  if (event.key === "/") {
    event.preventDefault();
    const query = document.getElementById("query");
    if (query) query.focus();
    else location.assign("/search");
  } else if (event.key === "z" && (event.ctrlKey || event.metaKey) && !event.repeat) {
    document.getElementById("undo")?.click();
  }
});

let filterTimer;
document.querySelector("[data-filter]")?.addEventListener("input", ({ target: { value } }) => {
  history.replaceState(null, "", value ? `?${new URLSearchParams({ q: value })}` : location.pathname);
  clearTimeout(filterTimer);
  filterTimer = setTimeout(createHandler(refreshPage), FILTER_DELAY_MILLISECONDS);
});

/** Where a page has its own file inputs, a near miss must not add the file to the archive. */
const acceptsDrop = (event) =>
  event.dataTransfer.types.includes("Files") && !document.querySelector("input[type=file]:not(#files)");
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    if (!acceptsDrop(event)) return;
    event.preventDefault();
    document.body.classList.toggle("dragging", type === "dragover");
    if (type === "drop") createHandler(() => uploadFiles(listDroppedFiles(event.dataTransfer)))();
  });
}

// A page that the Back button restores may predate a change.
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());
