/** Playback of time ranges. A page has one player, so only one recording is audible at a time. */

/** Seconds of audio that the output device has already buffered when `pause` is called. */
const OUTPUT_LATENCY = 0.02;

/**
 * A request is `{url, offset, start, end, owner}`. The media at `url` begins `offset` seconds into
 * the recording, `start` and `end` are recording times, and `owner` identifies the caller.
 * Every change of `request`, `isPlaying` or `hasFailed` dispatches a `change` event.
 */
class Player extends EventTarget {
  request = null;
  isPlaying = false;
  hasFailed = false;
  #audio = new Audio();
  #stopTimer;

  constructor() {
    super();
    const audio = this.#audio;
    audio.addEventListener("error", () => this.#update({ isPlaying: false, hasFailed: true }));
    // Media keys pause and resume the element directly. It also pauses at the end of the media.
    for (const type of ["play", "pause"]) {
      audio.addEventListener(type, () => this.#update({ isPlaying: !audio.paused && !audio.error }));
    }
    for (const type of ["playing", "ratechange", "timeupdate"]) {
      audio.addEventListener(type, () => this.#scheduleStop());
    }
  }

  /** The position in the recording, in seconds. */
  get time() {
    const { offset, start, end } = this.request;
    return Math.min(Math.max(offset + this.#audio.currentTime, start), end);
  }

  get rate() {
    return this.#audio.playbackRate;
  }

  set rate(rate) {
    this.#audio.defaultPlaybackRate = this.#audio.playbackRate = rate;
    this.#update({});
  }

  play(request) {
    const audio = this.#audio;
    clearTimeout(this.#stopTimer);
    audio.pause();
    // A range that starts at `offset` is reloaded, because a stream may not be seekable.
    if (request.url !== this.request?.url || request.start === request.offset || audio.error) {
      audio.src = request.url;
    }
    if (request.start > request.offset) audio.currentTime = request.start - request.offset;
    this.#update({ request, isPlaying: true, hasFailed: false });
    // A load failure fires `error`, and an interrupted request needs no handling.
    audio.play().catch(() => this.#update({ isPlaying: !audio.paused && !audio.error }));
  }

  pause() {
    this.#audio.pause();
    this.#update({ isPlaying: false });
  }

  /** Use a timer, because `timeupdate` fires only four times a second. */
  #scheduleStop() {
    clearTimeout(this.#stopTimer);
    if (this.#audio.paused) return;
    const remainingSeconds = (this.request.end - this.time) / this.rate - OUTPUT_LATENCY;
    if (remainingSeconds < 0.005) this.pause();
    else this.#stopTimer = setTimeout(() => this.#scheduleStop(), 1000 * remainingSeconds);
  }

  #update(state) {
    Object.assign(this, state);
    this.dispatchEvent(new Event("change"));
  }
}

export const player = new Player();
