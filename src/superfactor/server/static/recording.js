/** The page of a recording: the selected turn is in the address, and can be corrected. */
import { formatTime } from "/component/elements.js";
import "/component/timeline.js";
import { applyCorrection, createHandler } from "./api.js";
import { pickItem } from "./dialogs.js";

const timeline = document.querySelector("speaker-timeline");
const getSelectedTurn = () => timeline.data.turns[timeline.selectedIndex];

function selectTurnFromAddress() {
  const turnId = Number(new URLSearchParams(location.search).get("turn"));
  const index = timeline.data.turns.findIndex((turn) => turn.id === turnId);
  if (index >= 0) timeline.selectTurn(index);
}

async function reassignTurn() {
  const turn = getSelectedTurn();
  const title = `Who speaks at ${formatTime(turn.start)}?`;
  const parameters = { recording: timeline.dataset.recording };
  const speaker = await pickItem("speakers", title, { excludedId: turn.speakerId, allowNew: true, parameters });
  if (!speaker) return;
  const body = { speaker_id: speaker.id };
  await applyCorrection(`Reassigned to ${speaker.name}.`, "PATCH", `turns/${turn.id}`, body);
}

if (timeline) {
  timeline.addEventListener("turnselect", ({ detail: { turn } }) => {
    history.replaceState(null, "", `?turn=${turn.id}`);
    document.getElementById("turn-label").textContent =
      `${formatTime(turn.start)} to ${formatTime(turn.end)}: ${timeline.data.speakers[turn.speaker].name}`;
    for (const button of document.querySelectorAll("#turn-actions button")) button.disabled = false;
  });
  document.addEventListener("pagerefresh", ({ detail: freshPage }) => {
    const json = freshPage.querySelector("speaker-timeline script")?.textContent;
    const script = timeline.querySelector("script");
    if (!json) return location.reload();
    if (json === script.textContent) return;
    script.textContent = json;
    timeline.data = JSON.parse(json);
    selectTurnFromAddress();
  });
  document.getElementById("reassign").onclick = createHandler(reassignTurn);
  document.getElementById("find-voice").onclick = () => location.assign(`/search?turn=${getSelectedTurn().id}`);
  timeline.render();
  selectTurnFromAddress();
  timeline.querySelector(".chart").focus({ preventScroll: true, focusVisible: false });
}
