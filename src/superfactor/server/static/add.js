/** The page that adds recordings: the file input, directories, the model download and the jobs. */
import { createElement } from "/component/elements.js";
import { callApi, createHandler } from "./api.js";
import { isActive, pollJobs, uploadFiles } from "./jobs.js";

const STATUS_LABELS = {
  queued: "Waiting", running: "Working", succeeded: "Done", failed: "Failed", cancelled: "Cancelled",
};
const COUNT_LABELS = {
  added_count: "added", updated_count: "updated", moved_count: "moved", copies_count: "copied",
  unchanged_count: "unchanged", excluded_count: "deleted earlier", missing_count: "missing",
  problems_count: "failed",
};
const modelCard = document.getElementById("model");
/** Rows are reused between polls, so that a button keeps its focus. */
let rowsByKey = new Map();

const createJobHandler = (path) => createHandler(() => callApi("POST", path).then(pollJobs));

function showRows(sectionId, rows) {
  const section = document.getElementById(sectionId);
  const list = section.querySelector("ul");
  section.hidden = !rows.length;
  const isUnchanged = rows.length === list.children.length && rows.every((row, index) => row === list.children[index]);
  if (!isUnchanged) list.replaceChildren(...rows);
}

function createJobRow(job) {
  const recordingId = job.result?.recording_id;
  const name = createElement("bdi", {}, job.kind === "download" ? "The neural model" : job.name);
  const counts = Object.entries(COUNT_LABELS)
    .filter(([key]) => job.result?.[key])
    .map(([key, label]) => `${job.result[key].toLocaleString("en")} ${label}`);
  const messages = [job.error?.message, counts.join(", "), ...(job.result?.warnings ?? [])].filter(Boolean);
  return createElement("li", {},
    createElement("div", { className: "grow" },
      recordingId ? createElement("a", { href: `/recordings/${recordingId}` }, name) : name,
      ...messages.map((message) => createElement("p", { className: "muted" }, message))),
    job.status === "running" && createElement("progress", { ariaLabel: `Progress of ${job.name}` }),
    createElement("span", { className: `badge ${job.error ? "alert" : ""}` }, STATUS_LABELS[job.status]),
    isActive(job) && createElement("button", { onclick: createJobHandler(`jobs/${job.id}/cancel`) }, "Cancel"));
}

async function updateModelCard() {
  modelCard.hidden = !(await callApi("GET", "model")).can_download;
}

document.addEventListener("jobsupdate", ({ detail: jobs }) => {
  rowsByKey = new Map(jobs.map((job) => {
    const key = `${job.id} ${job.status}`;
    const row = rowsByKey.get(key) ?? createJobRow(job);
    if (job.progress) row.querySelector("progress")?.setAttribute("value", job.progress);
    return [key, row];
  }));
  showRows("jobs", [...rowsByKey.values()]);
  modelCard.querySelector("button").disabled = jobs.some((job) => job.kind === "download" && isActive(job));
});
document.addEventListener("pagerefresh", createHandler(updateModelCard));
modelCard.querySelector("button").onclick = createJobHandler("model/download");
document.getElementById("files").onchange = ({ target }) => {
  uploadFiles([...target.files]);
  target.value = "";
};

createHandler(async () => {
  const [{ directories }] = await Promise.all([callApi("GET", "directories"), updateModelCard(), pollJobs()]);
  showRows("directories", directories.map(({ id, name }) =>
    createElement("li", {},
      createElement("bdi", { className: "grow" }, name),
      createElement("button", { ariaLabel: `Index ${name}`, onclick: createJobHandler(`directories/${id}/index`) }, "Index"))));
})();
