/** The timeline's chart: names, a time axis, and a canvas with one lane for each speaker. */
import { COLOR_COUNT, createElement, createSpeakerName, formatTime } from "./elements.js";

const MAX_PIXELS_PER_SECOND = 160;
const MIN_TICK_PIXELS = 80;
const MIN_TURN_PIXELS = 2;
const CLICK_TOLERANCE_PIXELS = 4;
const TICK_SECONDS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400, 43200];

/** `.extent` has the zoomed width and provides the scroll bar, and `.view` sticks to its left. */
const CHART_MARKUP = `
<div class="extent"><div class="view">
  <div class="corner"></div><div class="axis" aria-hidden="true" title="Play from here"></div>
  <ul class="names" aria-label="Speakers"></ul>
  <div class="lanes" aria-hidden="true"><canvas></canvas><div class="cursor" hidden></div></div>
</div></div>`;

export class LaneChart {
  #data;
  #parts;
  #zoom = 1;
  #time;
  #markedTurn;

  /** Fill the element `chart`. The callbacks receive the index of a turn, and a time. */
  constructor(chart, { onTurnClick, onAxisClick }) {
    chart.innerHTML = CHART_MARKUP;
    this.#parts = { chart };
    for (const name of ["extent", "view", "axis", "names", "lanes", "cursor"]) {
      this.#parts[name] = chart.querySelector(`.${name}`);
    }
    const { axis, lanes } = this.#parts;
    const getX = (event) => event.clientX - lanes.getBoundingClientRect().left;
    const findTurn = (event) => {
      const { top, height } = lanes.getBoundingClientRect();
      const speaker = Math.floor(((event.clientY - top) / height) * this.#data.speakers.length);
      return this.#findNearestTurn(speaker, this.#toTime(getX(event)));
    };
    axis.addEventListener("click", (event) => onAxisClick(this.#toTime(getX(event))));
    lanes.addEventListener("click", (event) => {
      const index = findTurn(event);
      if (index >= 0) onTurnClick(index);
    });
    lanes.addEventListener("pointermove", (event) => {
      const turn = this.#data.turns[findTurn(event)];
      lanes.classList.toggle("over-turn", Boolean(turn));
      lanes.title = turn
        ? `${this.#data.speakers[turn.speaker].name}, ${formatTime(turn.start)} to ${formatTime(turn.end)}`
        : "";
    });
    const zoomWithWheel = (event) => {
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      this.zoomBy(2 ** (-event.deltaY / 150), Math.max(getX(event), 0));
    };
    chart.addEventListener("wheel", zoomWithWheel, { passive: false });
    chart.addEventListener("scroll", () => this.draw());
    new ResizeObserver(() => this.draw()).observe(chart);
  }

  setData(data) {
    [this.#data, this.#markedTurn] = [data, null];
    const { speakers } = data;
    this.#parts.chart.classList.toggle("crowded", speakers.length > COLOR_COUNT);
    this.#parts.names.replaceChildren(
      ...speakers.map(({ name, note }, index) =>
        createElement("li", { title: `${name}: ${note}` },
          createSpeakerName("b", speakers, index), createElement("small", {}, note))),
    );
    this.draw();
  }

  markTurn(turn) {
    this.#markedTurn = turn;
    this.draw();
  }

  moveCursor(time) {
    const { cursor } = this.#parts;
    this.#time = time;
    cursor.hidden = !(time > this.#data.start);
    cursor.style.translate = `${this.#toPixels(time)}px`;
  }

  revealTime(time) {
    const { chart, lanes } = this.#parts;
    if (!this.isTimeVisible(time)) chart.scrollLeft += this.#toPixels(time) - lanes.clientWidth / 10;
  }

  revealLane(speaker) {
    const { chart, names, axis } = this.#parts;
    const { offsetTop, offsetHeight } = names.children[speaker];
    const minScrollTop = offsetTop + offsetHeight - chart.clientHeight;
    const maxScrollTop = offsetTop - axis.offsetHeight;
    chart.scrollTop = Math.min(Math.max(chart.scrollTop, minScrollTop), maxScrollTop);
  }

  /** Multiply the zoom. The time at `anchorPixels`, by default the cursor, stays in position. */
  zoomBy(factor, anchorPixels) {
    const { chart, lanes } = this.#parts;
    const isCursorVisible = this.isTimeVisible(this.#time);
    anchorPixels ??= isCursorVisible ? this.#toPixels(this.#time) : lanes.clientWidth / 2;
    const anchorTime = this.#toTime(anchorPixels);
    const maxZoom = (this.#zoom * MAX_PIXELS_PER_SECOND) / this.#pixelsPerSecond;
    this.#zoom = Math.max(Math.min(this.#zoom * factor, maxZoom), 1);
    this.#resizeExtent();
    chart.scrollLeft += this.#toPixels(anchorTime) - anchorPixels;
    this.draw();
  }

  #resizeExtent() {
    const { chart, extent, view, lanes } = this.#parts;
    view.style.width = `${chart.clientWidth}px`;
    extent.style.width = `${chart.clientWidth + (this.#zoom - 1) * lanes.clientWidth}px`;
  }

  /** Draw the visible time range. The canvas stays in position while the chart scrolls. */
  draw() {
    this.#resizeExtent();
    const { lanes, axis } = this.#parts;
    const { clientWidth: width, clientHeight: height } = lanes;
    if (!width) return;
    const canvas = lanes.firstChild;
    [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
    const context = canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    const style = getComputedStyle(lanes);
    const colors = Array.from({ length: COLOR_COUNT }, (_, index) =>
      style.getPropertyValue(`--color-${index}`));
    const [start, end, scale] = [this.#toTime(0), this.#toTime(width), this.#pixelsPerSecond];
    const laneHeight = height / this.#data.speakers.length;
    const getRectangle = (turn) => [
      (turn.start - start) * scale,
      (turn.speaker + 0.16) * laneHeight,
      Math.max((turn.end - turn.start) * scale - 1, MIN_TURN_PIXELS),
      0.68 * laneHeight,
    ];
    for (const turn of this.#data.turns) {
      if (turn.end < start || turn.start > end) continue;
      context.fillStyle = colors[turn.speaker % COLOR_COUNT];
      context.fillRect(...getRectangle(turn));
    }
    if (this.#markedTurn) {
      Object.assign(context, { strokeStyle: style.color, lineWidth: 2 });
      context.strokeRect(...getRectangle(this.#markedTurn));
    }
    const step = TICK_SECONDS.find((seconds) => seconds * scale >= MIN_TICK_PIXELS) ?? Infinity;
    axis.replaceChildren();
    for (let time = Math.ceil(start / step) * step; time < end; time += step) {
      const label = createElement("span", {}, formatTime(time).slice(0, -2));
      label.style.left = `${(time - start) * scale}px`;
      if ((end - time) * scale > 7 * label.textContent.length + 4) axis.append(label);
    }
    this.moveCursor(this.#time);
  }

  get #pixelsPerSecond() {
    return (this.#zoom * this.#parts.lanes.clientWidth) / (this.#data.end - this.#data.start);
  }

  #toPixels(time) {
    return (time - this.#data.start) * this.#pixelsPerSecond - this.#parts.chart.scrollLeft;
  }

  #toTime(pixels) {
    return this.#data.start + (pixels + this.#parts.chart.scrollLeft) / this.#pixelsPerSecond;
  }

  isTimeVisible(time) {
    const pixels = this.#toPixels(time);
    return pixels >= -1 && pixels <= this.#parts.lanes.clientWidth;
  }

  /** Return the index of the turn of `speaker` that is under the pointer at `time`, or -1. */
  #findNearestTurn(speaker, time) {
    let [nearestIndex, minDistance] = [-1, CLICK_TOLERANCE_PIXELS / this.#pixelsPerSecond];
    this.#data.turns.forEach((turn, index) => {
      const distance = Math.max(turn.start - time, time - turn.end);
      if (turn.speaker === speaker && distance < minDistance) {
        [nearestIndex, minDistance] = [index, distance];
      }
    });
    return nearestIndex;
  }
}
