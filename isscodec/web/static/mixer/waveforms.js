// Loads and draws the peak envelopes. Row 0 is the mix, and row 1 + n is stem n.

import { fetchFloats } from "../http.js";

const BUFFER_POLL_INTERVAL_MS = 100; // tuned
const MAGNITUDE_EXPONENT = 0.6; // tuned: keeps a quiet stem visible on the scale of the mix
const COLUMN_WIDTH_PIXELS = 2; // tuned

export class Waveforms {
  #canvases = new Map(); // to row indices
  #observer = new ResizeObserver(() => this.#drawAll());
  #loadedBinCount = 0;
  #maxPeak = 1e-4; // -80 dBFS, so that dither is not magnified
  #isClosed = false;

  constructor(engine) {
    const { stems, waveform } = engine.song;
    this.engine = engine;
    this.rows = Array.from({ length: 1 + stems.length }, () => new Float32Array(waveform.binCount));
  }

  attachCanvas(canvas, rowIndex) {
    this.#canvases.set(canvas, rowIndex);
    this.#observer.observe(canvas);
  }

  /** Load the pages in order, each only while playback needs no request. */
  async load() {
    const { engine, rows } = this;
    for (let pageIndex = 0; pageIndex < engine.song.waveform.pageCount; pageIndex++) {
      while (!engine.isBuffered && !this.#isClosed) {
        await new Promise((resolve) => setTimeout(resolve, BUFFER_POLL_INTERVAL_MS));
      }
      if (this.#isClosed) return;
      const peaks = await fetchFloats(`${engine.songUrl}/waveforms/${pageIndex}`);
      const binCount = peaks.length / rows.length;
      rows.forEach((row, index) => {
        row.set(peaks.subarray(index * binCount, (index + 1) * binCount), this.#loadedBinCount);
      });
      this.#loadedBinCount += binCount;
      this.#maxPeak = peaks.reduce((left, right) => Math.max(left, right), this.#maxPeak);
      this.#drawAll();
    }
  }

  close() {
    this.#isClosed = true;
    this.#observer.disconnect();
    this.#canvases.clear();
  }

  #drawAll() {
    for (const [canvas, rowIndex] of this.#canvases) this.#drawRow(canvas, this.rows[rowIndex]);
  }

  #drawRow(canvas, peaks) {
    const width = (canvas.width = Math.round(canvas.clientWidth * devicePixelRatio));
    const height = (canvas.height = Math.round(canvas.clientHeight * devicePixelRatio));
    const context = canvas.getContext("2d");
    context.fillStyle = getComputedStyle(canvas).color;
    for (let x = 0; x < width; x += COLUMN_WIDTH_PIXELS) {
      const start = Math.floor((x / width) * peaks.length);
      if (start >= this.#loadedBinCount) break;
      const stop = Math.ceil(((x + COLUMN_WIDTH_PIXELS) / width) * peaks.length);
      const magnitude = (Math.max(...peaks.subarray(start, stop)) / this.#maxPeak) ** MAGNITUDE_EXPONENT;
      const columnHeight = Math.max(magnitude * height, 1);
      context.fillRect(x, (height - columnHeight) / 2, COLUMN_WIDTH_PIXELS, columnHeight);
    }
  }
}
