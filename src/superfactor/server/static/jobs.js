/** Uploads, and polling of the server's jobs. Each poll dispatches `jobsupdate` on the document. */
import { callApi, refreshPage, showNotice } from "./api.js";

const ACTIVE_POLL_MILLISECONDS = 1000;
const IDLE_POLL_MILLISECONDS = 15000;
const QUEUE_RETRY_MILLISECONDS = 3000;
const TRANSCRIPT_PATTERN = /\.(jsonl?|srt|vtt)$/i;

let pollTimer;
let previousFinishedIds;
let pendingUploadCount = 0;

export const isActive = (job) => ["queued", "running"].includes(job.status);

export async function pollJobs() {
  let activeCount = 0;
  try {
    const { jobs } = await callApi("GET", "jobs");
    activeCount = jobs.filter(isActive).length;
    const finishedIds = jobs.filter((job) => !isActive(job)).map((job) => job.id).join();
    const hasNewResults = finishedIds !== (previousFinishedIds ?? finishedIds);
    previousFinishedIds = finishedIds;
    document.dispatchEvent(new CustomEvent("jobsupdate", { detail: jobs }));
    if (hasNewResults) await refreshPage();
  } catch {
    // The next poll retries. The user's own actions report an unreachable server.
  }
  const textContent = pendingUploadCount ? `Uploading ${pendingUploadCount}…` : `Working on ${activeCount}…`;
  const hidden = !activeCount && !pendingUploadCount;
  Object.assign(document.getElementById("activity"), { textContent, hidden });
  clearTimeout(pollTimer);
  pollTimer = setTimeout(pollJobs, hidden ? IDLE_POLL_MILLISECONDS : ACTIVE_POLL_MILLISECONDS);
}

/** Return the files of a drop. A dropped directory is reported, since browsers cannot upload it. */
export function listDroppedFiles({ items }) {
  const fileItems = [...items].filter((item) => item.kind === "file");
  if (fileItems.some((item) => item.webkitGetAsEntry()?.isDirectory)) {
    throw new Error("Drop files, not a directory. To index a directory, name it when you start “superfactor serve”.");
  }
  return fileItems.map((item) => item.getAsFile());
}

async function uploadRecording(file, transcript) {
  const body = new FormData();
  body.append("file", file);
  if (transcript) body.append("transcript", transcript);
  while (true) {
    try {
      return await callApi("POST", "recordings", body);
    } catch (error) {
      if (error.status !== 429) throw error;
      await new Promise((resolve) => setTimeout(resolve, QUEUE_RETRY_MILLISECONDS));
    }
  }
}

/** Upload `files` one at a time. A transcript goes with each recording that has its stem. */
export async function uploadFiles(files) {
  const getStem = (file) => file.name.replace(/\.[^.]*$/, "");
  const { transcripts = [], recordings = [] } = Object.groupBy(files, (file) =>
    TRANSCRIPT_PATTERN.test(file.name) ? "transcripts" : "recordings");
  const pairs = recordings.map((file) => [file, transcripts.find((other) => getStem(other) === getStem(file))]);
  const errors = transcripts
    .filter((transcript) => !pairs.some(([, paired]) => paired === transcript))
    .map(({ name }) => `${name} was not added: give one transcript together with the recording of the same name.`);
  pendingUploadCount += pairs.length;
  pollJobs();
  for (const [file, transcript] of pairs) {
    await uploadRecording(file, transcript).catch(({ message }) => errors.push(`${file.name}: ${message}`));
    pendingUploadCount -= 1;
    await pollJobs();
  }
  if (errors.length) showNotice(errors.join(" "), { isImportant: true });
  else if (!pendingUploadCount && location.pathname !== "/add") location.assign("/add");
}

addEventListener("beforeunload", (event) => pendingUploadCount && event.preventDefault());
pollJobs();
