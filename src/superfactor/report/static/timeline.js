/**
 * `<speaker-timeline>`: one lane for each speaker, a list of turns, and playback.
 *
 * It reads `data` from a child `<script type="application/json">`, or from the property:
 *
 *     start, end   the time range to show, in seconds
 *     speakers     [{name, note}]
 *     turns        [{start, end, speaker, channel, text, note}], sorted by start;
 *                  `speaker` is an index into `speakers`
 *     audio        {offset, urls}: a URL for each `channel`, and for all together under "";
 *                  or {endpoint}: a URL that takes `start`, `end` and `channel` parameters
 *
 * It dispatches a bubbling `turnselect` event, with `{index, turn}` as its `detail`.
 */
import { createElement, createSpeakerName, formatTime } from "./elements.js";
import { LaneChart } from "./lanes.js";
import { player } from "./player.js";

/** The browser skips the layout of each group of rows that is out of view. */
const ROWS_PER_GROUP = 50;
/** Resuming this close to the end of a range replays it. */
const END_TOLERANCE_SECONDS = 0.15;

const MARKUP = `
<div class="toolbar">
  <button type="button" class="toggle" data-command="toggle" title="Play or pause (Space)">Play</button>
  <button type="button" data-command="previous" aria-label="Previous turn" title="Previous turn (←)">←</button>
  <button type="button" data-command="next" aria-label="Next turn" title="Next turn (→)">→</button>
  <span class="clock"></span>
  <select aria-label="Playback speed">
    ${[0.75, 1, 1.25, 1.5, 2].map((rate) => `<option value="${rate}">${rate}×</option>`).join("")}
  </select>
  <button type="button" data-command="zoomOut" aria-label="Zoom out" title="Zoom out (−)">−</button>
  <button type="button" data-command="zoomIn" aria-label="Zoom in" title="Zoom in (+)">+</button>
  <button type="button" data-command="fit" title="Show the whole recording (0)">Fit</button>
</div>
<p class="failure" role="alert" hidden>The audio cannot be played. Its file may have been moved or deleted.</p>
<div class="chart" tabindex="0" role="group" aria-label="Timeline. The arrow keys play the previous and the next turn."></div>
<div class="turns" role="list" aria-label="Turns" tabindex="-1"></div>`;

/** Elements are rendered when they approach the viewport, so a page can hold hundreds. */
const viewportObserver = new IntersectionObserver(
  (entries) => entries.forEach(({ isIntersecting, target }) => isIntersecting && target.render()),
  { rootMargin: "400% 0px" },
);

export class SpeakerTimeline extends HTMLElement {
  selectedIndex = -1;
  #data;
  #parts;
  #rows;
  #chart;
  #time;
  #frameRequest;
  #listeners;

  get data() {
    return (this.#data ??= JSON.parse(this.querySelector("script").textContent));
  }

  /** Replace the data. The zoom, the scroll positions and playback are preserved. */
  set data(data) {
    this.#data = data;
    this.selectedIndex = -1;
    if (this.#parts) this.#renderData();
  }

  connectedCallback() {
    this.#listeners = new AbortController();
    const { signal } = this.#listeners;
    player.addEventListener("change", () => this.#parts && this.#updatePlayback(), { signal });
    addEventListener("beforeprint", () => this.render(), { signal });
    const darkScheme = matchMedia("(prefers-color-scheme: dark)");
    darkScheme.addEventListener("change", () => this.#chart?.draw(), { signal });
    viewportObserver.observe(this);
  }

  disconnectedCallback() {
    this.#listeners.abort();
    viewportObserver.unobserve(this);
    if (this.#isPlaying) player.pause();
  }

  render() {
    if (this.#parts) return;
    this.insertAdjacentHTML("beforeend", MARKUP);
    const names = ["toggle", "clock", "failure", "chart", "turns"];
    this.#parts = Object.fromEntries(names.map((name) => [name, this.querySelector(`.${name}`)]));
    this.#addListeners();
    this.#renderData();
    this.#moveCursor(this.data.start);
    this.#updatePlayback();
  }

  /** Mark the turn at `index`, and scroll both views to it. */
  selectTurn(index) {
    this.render();
    this.#markTurn(index);
    this.#moveCursor(this.data.turns[index].start);
    this.#chart.revealTime(this.#time);
    this.#chart.revealLane(this.data.turns[index].speaker);
    this.#revealRow(index);
  }

  /** Play only the turn at `index`, on its own channel. */
  playTurn(index) {
    const turn = this.data.turns[index];
    if (!turn) return;
    this.selectTurn(index);
    this.#playRange(turn.start, turn.end, turn);
  }

  /** Play all channels from `time` to the end. */
  playFrom(time) {
    this.#moveCursor(time);
    this.#chart.revealTime(time);
    this.#playRange(time, this.data.end, null);
  }

  get #isPlaying() {
    return player.isPlaying && player.request.owner === this;
  }

  #playRange(start, end, turn) {
    const { endpoint, urls, offset } = this.data.audio;
    const channel = turn?.channel ?? "";
    const query = new URLSearchParams({ start, end, ...(channel !== "" && { channel }) });
    const source = endpoint
      ? { url: `${endpoint}?${query}`, offset: start }
      : { url: urls[channel], offset };
    player.play({ ...source, start, end, turn, owner: this });
  }

  #commands = {
    toggle: () => {
      if (this.#isPlaying) return player.pause();
      const turn = player.request?.owner === this && player.request.turn;
      const isBefore = (end) => this.#time < end - END_TOLERANCE_SECONDS;
      if (turn && isBefore(turn.end)) this.#playRange(this.#time, turn.end, turn);
      else this.playFrom(isBefore(this.data.end) ? this.#time : this.data.start);
    },
    previous: (event) => this.#playAdjacentTurn(-1, event.shiftKey),
    next: (event) => this.#playAdjacentTurn(1, event.shiftKey),
    first: () => this.playTurn(0),
    last: () => this.playTurn(this.data.turns.length - 1),
    zoomIn: () => this.#chart.zoomBy(2),
    zoomOut: () => this.#chart.zoomBy(0.5),
    fit: () => this.#chart.zoomBy(0),
  };

  #playAdjacentTurn(step, sameSpeaker) {
    const { turns } = this.data;
    const speaker = sameSpeaker ? turns[this.selectedIndex]?.speaker : undefined;
    let index = this.selectedIndex + step;
    while (speaker !== undefined && turns[index] && turns[index].speaker !== speaker) index += step;
    this.playTurn(index);
  }

  #addListeners() {
    const toggleTurn = (index) =>
      this.#isPlaying && player.request.turn === this.data.turns[index]
        ? player.pause()
        : this.playTurn(index);
    this.#chart = new LaneChart(this.#parts.chart, {
      onTurnClick: toggleTurn,
      onAxisClick: (time) => this.playFrom(time),
    });
    this.querySelector(".toolbar").addEventListener("click", (event) => {
      this.#commands[event.target.dataset.command]?.(event);
    });
    this.querySelector("select").addEventListener("change", ({ target }) => {
      player.rate = Number(target.value);
    });
    this.addEventListener("keydown", (event) => this.#handleKey(event));
    this.#parts.turns.addEventListener("click", ({ target }) => {
      const row = target.closest(".turn");
      const isSelectingText = !target.closest("button") && !getSelection().isCollapsed;
      if (!row || isSelectingText) return;
      row.firstChild.focus({ preventScroll: true });
      toggleTurn(this.#rows.indexOf(row));
    });
  }

  #handleKey(event) {
    if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("select")) return;
    if (event.key === " " && event.target.matches(".toolbar button")) return;
    const command = {
      " ": "toggle", ArrowLeft: "previous", ArrowUp: "previous", ArrowRight: "next",
      ArrowDown: "next", Home: "first", End: "last", "+": "zoomIn", "=": "zoomIn",
      "-": "zoomOut", 0: "fit",
    }[event.key];
    if (!command) return;
    event.preventDefault();
    this.#commands[command](event);
  }

  #renderData() {
    const { speakers, turns } = this.data;
    this.#rows = turns.map(({ start, end, speaker, text, note }, index) =>
      createElement("div", { className: "turn", role: "listitem" },
        createElement("button", { type: "button", tabIndex: index ? -1 : 0 },
          createElement("span", { className: "times" }, `${formatTime(start)} – ${formatTime(end)} `),
          createSpeakerName("span", speakers, speaker)),
        note && createElement("small", {}, note),
        text && createElement("p", { dir: "auto" }, text)));
    const groups = Object.groupBy(this.#rows, (_, index) => Math.floor(index / ROWS_PER_GROUP));
    const list = this.#parts.turns;
    const { scrollTop } = list;
    list.replaceChildren(...Object.values(groups).map((rows) => createElement("div", {}, ...rows)));
    list.scrollTop = scrollTop;
    this.#chart.setData(this.data);
  }

  #moveCursor(time) {
    this.#time = time;
    this.#chart.moveCursor(time);
    this.#parts.clock.textContent = `${formatTime(time)} / ${formatTime(this.data.end)}`;
  }

  /** Scroll the list, but not the page, until the row at `index` is visible. */
  #revealRow(index) {
    const list = this.#parts.turns;
    this.#rows[index].parentElement.style.contentVisibility = "visible"; // Its true height counts.
    const [row, view] = [this.#rows[index], list].map((element) => element.getBoundingClientRect());
    if (row.top < view.top || row.bottom > view.bottom) {
      list.scrollTop += row.top - view.top - Math.max(view.height - row.height, 0) / 3;
    }
  }

  #isRowVisible(index) {
    const view = this.#parts.turns.getBoundingClientRect();
    const row = this.#rows[index]?.getBoundingClientRect() ?? view;
    return row.bottom > view.top && row.top < view.bottom;
  }

  #markTurn(index) {
    const [previous, row] = [this.#rows[Math.max(this.selectedIndex, 0)], this.#rows[index]];
    [previous.ariaCurrent, previous.firstChild.tabIndex] = [null, -1];
    [row.ariaCurrent, row.firstChild.tabIndex] = ["true", 0];
    if (this.#parts.turns.matches(":focus-within")) row.firstChild.focus({ preventScroll: true });
    this.selectedIndex = index;
    this.#chart.markTurn(this.data.turns[index]);
    const detail = { index, turn: this.data.turns[index] };
    this.dispatchEvent(new CustomEvent("turnselect", { detail, bubbles: true }));
  }

  #updatePlayback() {
    const isOwner = player.request?.owner === this;
    this.#parts.toggle.textContent = this.#isPlaying ? "Pause" : "Play";
    this.#parts.failure.hidden = !(isOwner && player.hasFailed);
    this.querySelector("select").value = player.rate;
    if (isOwner) this.#followPlayback();
  }

  /** Advance the cursor. A view follows it unless the user has scrolled that view elsewhere. */
  #followPlayback() {
    cancelAnimationFrame(this.#frameRequest);
    if (player.request.owner !== this) return;
    const { time, request } = player;
    if (this.#chart.isTimeVisible(this.#time)) this.#chart.revealTime(time);
    this.#moveCursor(time);
    const index = this.data.turns.findLastIndex((turn) => turn.start <= time && time < turn.end);
    if (!request.turn && index >= 0 && index !== this.selectedIndex) {
      if (this.#isRowVisible(this.selectedIndex) || time === request.start) this.#revealRow(index);
      this.#markTurn(index);
    }
    if (this.#isPlaying) this.#frameRequest = requestAnimationFrame(() => this.#followPlayback());
  }
}

customElements.define("speaker-timeline", SpeakerTimeline);
