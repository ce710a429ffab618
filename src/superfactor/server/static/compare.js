/** The comparison of two recordings, each of which is a file or is in the archive. */
import { createElement, formatTime } from "/component/elements.js";
import { callApi, createHandler, showResults } from "./api.js";
import { pickItem } from "./dialogs.js";

const MAX_LISTED_RANGES = 4;
const form = document.getElementById("comparison");
const clearResults = () => document.getElementById("results").replaceChildren();

function formatRanges(segments) {
  const ranges = segments.slice(0, MAX_LISTED_RANGES).map(({ start, end }) => `${formatTime(start)}–${formatTime(end)}`);
  if (segments.length > ranges.length) ranges.push(`${segments.length - ranges.length} more`);
  return new Intl.ListFormat("en-GB").format(ranges);
}

async function compareRecordings(body) {
  try {
    return [createVerdictCard(await callApi("POST", "verify", body))];
  } catch (error) {
    if (error.code !== "multiple_channels") throw error;
    throw new Error("A recording has a different voice on each channel. Choose which side of the call to compare.");
  }
}

function describeVerdict({ llr, support, copies, reason }) {
  if (copies) return ["Copies of the same audio", "They cannot show that a person spoke twice."];
  if (llr === null) return ["No decision", `The score is not calibrated, since ${reason}.`];
  const ratio = Math.exp(Math.abs(llr)).toLocaleString("en", { maximumSignificantDigits: 2, roundingMode: "trunc" });
  const hypotheses = llr > 0 ? "one speaker than with two" : "two speakers than with one";
  return [support[0].toUpperCase() + support.slice(1), `This evidence is ${ratio} times more likely with ${hypotheses}.`];
}

function createVerdictCard(verdict) {
  const [title, explanation] = describeVerdict(verdict);
  const { parts, seconds, model, warnings = [] } = verdict;
  const notes = [
    ...parts.flatMap(({ file, voices, turns, shared }) => [
      voices > 1 && `${file} holds ${voices} voices. The answer is for the one that matches best, at ${formatRanges(turns)}.`,
      shared.length > 0 && `${file} has the same audio as the other at ${formatRanges(shared)}, which is left out.`,
    ]),
    `Speech: ${seconds.map((value) => `${value.toFixed(1)} s`).join(" and ")}. Model: ${model}.`,
    ...warnings,
  ];
  return createElement("div", { className: "card" },
    createElement("h2", {}, title),
    createElement("p", {}, explanation),
    ...notes.map((note) => note && createElement("p", { className: "muted" }, note)));
}

for (const fieldset of form.querySelectorAll("fieldset")) {
  const { side } = fieldset.dataset;
  const [fileInput, idInput] = fieldset.querySelectorAll("input");
  const setRecording = (recording) => {
    idInput.value = recording?.id ?? "";
    fileInput.required = !recording;
    fieldset.querySelector(".chosen").textContent = recording?.name ?? "";
    const url = new URL(location);
    if (recording) url.searchParams.set(side, recording.id);
    else url.searchParams.delete(side);
    history.replaceState(null, "", url);
    clearResults();
  };
  fileInput.required = !idInput.value;
  fileInput.onchange = () => setRecording(null);
  fieldset.querySelector("select").onchange = clearResults;
  fieldset.querySelector("button").onclick = createHandler(async () => {
    const recording = await pickItem("recordings", `Choose the ${side} recording`);
    if (!recording) return;
    fileInput.value = "";
    setRecording(recording);
  });
}

form.onsubmit = (event) => {
  event.preventDefault();
  const body = new FormData(form);
  for (const [name, value] of [...body]) if (!(value.name ?? value)) body.delete(name);
  showResults("Comparing…", () => compareRecordings(body));
};
