// The ruler, the playhead, seeking and the A-B loop. Positions are sample indices.

import { formatTime } from "./mixer/format.js";

const MIN_LOOP_SECONDS = 0.1; // chosen: several crossfades long
const MIN_DRAG_PIXELS = 6; // tuned: a shorter movement is a click
const MAX_TICK_COUNT = 8; // tuned: the labels fit at a tablet's width
const TICK_INTERVALS_SECONDS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600];

const getElement = (id) => document.getElementById(id);

export class Timeline {
  /** `{start, stop}`, which is kept while the loop is off, or null. */
  range = null;

  constructor(engine, announce) {
    Object.assign(this, { engine, announce, song: engine.song });
    const seekSlider = getElement("seek");
    seekSlider.max = Math.floor(this.song.length / this.song.sampleRate);
    seekSlider.oninput = () => engine.seek(seekSlider.valueAsNumber * this.song.sampleRate);
    getElement("duration").textContent = this.#formatPosition(this.song.length);
    getElement("loop-start").onclick = () => this.#setLoopStart();
    getElement("loop-stop").onclick = () => this.#setLoopStop();
    getElement("loop").onclick = () => this.#toggleLoop();
    getElement("tracks").onpointerdown = (event) => this.#startDrag(event);
    engine.addEventListener("status", () => this.#renderPosition());
    this.#renderRuler();
    this.#renderPosition();
    this.#renderLoop();
  }

  #formatPosition(position, decimalCount = 1) {
    return formatTime(position / this.song.sampleRate, decimalCount);
  }

  #setLoopStart() {
    const start = this.engine.position;
    const stop = this.range?.stop > start ? this.range.stop : this.song.length;
    this.#setRange(start, stop, this.engine.loop !== null);
  }

  #setLoopStop() {
    const stop = this.engine.position;
    this.#setRange(this.range?.start < stop ? this.range.start : 0, stop, true);
  }

  #toggleLoop() {
    const { start, stop } = this.range ?? { start: 0, stop: this.song.length };
    this.#setRange(start, stop, this.engine.loop === null);
  }

  #setRange(start, stop, isLooping) {
    if (stop - start < MIN_LOOP_SECONDS * this.song.sampleRate) {
      this.announce(`A loop must be at least ${MIN_LOOP_SECONDS} s long`);
    } else {
      this.range = { start, stop };
      this.engine.setLoop(isLooping ? this.range : null);
      const { position } = this.engine;
      if (isLooping && (position < start || position >= stop)) this.engine.seek(start);
      const [startText, stopText] = [start, stop].map((index) => this.#formatPosition(index));
      this.announce(`Loop ${isLooping ? "on" : "off"}, ${startText} to ${stopText}`);
    }
    this.#renderLoop();
  }

  /** A click on a waveform seeks, and a drag sets the loop. */
  #startDrag(downEvent) {
    const lane = downEvent.target.closest(".lane");
    if (!lane || downEvent.button !== 0) return;
    const { left, width } = lane.getBoundingClientRect();
    const getPosition = ({ clientX }) =>
      Math.round(Math.min(Math.max((clientX - left) / width, 0), 1) * this.song.length);
    const getRange = (event) => [downEvent, event].map(getPosition).sort((a, b) => a - b);
    const isDrag = (event) => Math.abs(event.clientX - downEvent.clientX) >= MIN_DRAG_PIXELS;
    lane.setPointerCapture(downEvent.pointerId);
    lane.onpointermove = (event) => isDrag(event) && this.#renderRegion(...getRange(event));
    lane.onpointerup = (event) => {
      if (isDrag(event)) this.#setRange(...getRange(event), true);
      else this.engine.seek(getPosition(event));
    };
    lane.onlostpointercapture = () => {
      lane.onpointermove = lane.onpointerup = null;
      this.#renderLoop();
    };
  }

  #formatPercentage(position) {
    return `${(100 * position) / this.song.length}%`;
  }

  #renderRuler() {
    const duration = this.song.length / this.song.sampleRate;
    const minInterval = duration / MAX_TICK_COUNT;
    const interval = TICK_INTERVALS_SECONDS.find((item) => item >= minInterval) ?? minInterval;
    const ticks = Array.from({ length: Math.ceil(duration / interval) }, (_, index) => {
      const tick = document.createElement("span");
      tick.textContent = formatTime(index * interval, 0);
      tick.style.left = this.#formatPercentage(index * interval * this.song.sampleRate);
      return tick;
    });
    getElement("ruler").replaceChildren(...ticks);
  }

  #renderPosition() {
    const { position } = this.engine;
    if (position === this.renderedPosition) return;
    this.renderedPosition = position;
    getElement("time").textContent = this.#formatPosition(position);
    for (const playhead of document.querySelectorAll(".playhead")) {
      playhead.style.left = this.#formatPercentage(position);
    }
    getElement("seek").value = Math.floor(position / this.song.sampleRate);
    getElement("seek").setAttribute("aria-valuetext", this.#formatPosition(position, 0));
  }

  #renderRegion(start, stop) {
    for (const region of document.querySelectorAll(".loop-region")) {
      region.hidden = start === undefined;
      region.style.left = this.#formatPercentage(start);
      region.style.width = this.#formatPercentage(stop - start);
      region.classList.toggle("active", this.engine.loop !== null);
    }
  }

  #renderLoop() {
    const { start, stop } = this.range ?? {};
    this.#renderRegion(start, stop);
    getElement("loop").setAttribute("aria-pressed", this.engine.loop !== null);
    getElement("loop-range").textContent = this.range
      ? `${this.#formatPosition(start)} \u2013 ${this.#formatPosition(stop)}`
      : "";
  }
}
