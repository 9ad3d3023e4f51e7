// The audio thread. It renders the mix plus a difference matrix times each changed stem, from one
// read position, so the stems cannot drift. Every discontinuity (a control change, seek, loop,
// layer change, pause or buffer underrun) is a linear crossfade between cursors.

import {
  MIX_SOURCE,
  getChunkKey,
  getFadeLength,
  getLayerSource,
  getReadAheadLength,
} from "./chunks.js";

const REPORT_INTERVAL_SECONDS = 0.03; // tuned: about two display frames

class MixerProcessor extends AudioWorkletProcessor {
  chunks = new Map();
  evictedKeys = new Set(); // deleted once no fading cursor can read them
  terms = []; // the non-zero matrix entries: {row, outputChannel, weight}
  layerIndex = 0;
  loop = null;
  isPlaying = false;
  position = 0;
  hasJumped = false;
  commandId = 0;
  cursors = []; // {position, terms, layerIndex, gain, slope}
  activeCursor = null; // the one that is not fading out
  remainingFadeLength = 0;
  peak = 0;
  reportTime = 0;

  constructor({ processorOptions }) {
    super();
    this.song = processorOptions.song;
    this.fadeLength = getFadeLength(sampleRate);
    this.readAheadLength = getReadAheadLength(sampleRate);
    this.port.onmessage = ({ data }) => this.handleMessage(data);
  }

  handleMessage({ type, ...fields }) {
    if (type === "chunk") {
      this.chunks.set(fields.key, fields.samples);
      this.evictedKeys.delete(fields.key);
    } else if (type === "evict") {
      this.evictedKeys.add(fields.key);
      if (!this.cursors.length) this.deleteEvictedChunks();
    } else {
      Object.assign(this, fields);
      if ("position" in fields) this.hasJumped = true;
    }
  }

  deleteEvictedChunks() {
    for (const key of this.evictedKeys) this.chunks.delete(key);
    this.evictedKeys.clear();
  }

  isLoaded(source) {
    const { length, chunkLength } = this.song;
    const lastPosition = Math.min(this.position + this.readAheadLength, length) - 1;
    return [this.position, lastPosition].every((position) => {
      const key = getChunkKey(source, Math.floor(position / chunkLength));
      return this.chunks.has(key) && !this.evictedKeys.has(key);
    });
  }

  /** Return the layer to play now, or null if playback must wait. A muted stem never sounds. */
  selectLayer() {
    if (!this.isPlaying || !this.isLoaded(MIX_SOURCE)) return null;
    if (!this.terms.length || this.isLoaded(getLayerSource(this.layerIndex))) {
      return this.layerIndex;
    }
    const previousIndex = this.activeCursor?.layerIndex ?? this.layerIndex;
    return this.isLoaded(getLayerSource(previousIndex)) ? previousIndex : null;
  }

  updateCursors() {
    const layerIndex = this.selectLayer();
    const active = this.activeCursor;
    if (layerIndex === null) {
      if (active) this.startCrossfade(null);
    } else {
      const hasChanged = active?.terms !== this.terms || active?.layerIndex !== layerIndex;
      // A control change waits for the current crossfade, which bounds the number of cursors.
      if (!active || this.hasJumped || (hasChanged && !this.remainingFadeLength)) {
        this.startCrossfade({ position: this.position, terms: this.terms, layerIndex, gain: 0 });
      }
    }
    this.hasJumped = false;
  }

  startCrossfade(cursor) {
    const isSongStart = cursor?.position === 0 && !this.cursors.length;
    if (isSongStart) cursor.gain = 1; // the song's first samples are not a discontinuity
    if (cursor) this.cursors.push(cursor);
    for (const item of this.cursors) {
      item.slope = ((item === cursor ? 1 : 0) - item.gain) / this.fadeLength;
    }
    this.activeCursor = cursor;
    this.remainingFadeLength = this.fadeLength;
  }

  finishCrossfade() {
    this.cursors = this.activeCursor ? [Object.assign(this.activeCursor, { gain: 1, slope: 0 })] : [];
  }

  /** Add `sampleCount` samples of `cursor` to `output` at `offset`, and advance the cursor. */
  renderCursor(cursor, output, offset, sampleCount) {
    const { length, chunkLength } = this.song;
    while (sampleCount > 0 && cursor.position < length) {
      const chunkIndex = Math.floor(cursor.position / chunkLength);
      const chunkOffset = cursor.position - chunkIndex * chunkLength;
      const rowLength = Math.min(chunkLength, length - chunkIndex * chunkLength);
      const count = Math.min(sampleCount, rowLength - chunkOffset);
      const addRow = (samples, row, destination, weight) => {
        if (!samples) return; // only a cursor that is fading out can lack a chunk
        const start = row * rowLength + chunkOffset;
        const { gain, slope } = cursor;
        for (let index = 0; index < count; index++) {
          destination[offset + index] += weight * (gain + slope * index) * samples[start + index];
        }
      };
      const mix = this.chunks.get(getChunkKey(MIX_SOURCE, chunkIndex));
      const stems = this.chunks.get(getChunkKey(getLayerSource(cursor.layerIndex), chunkIndex));
      output.forEach((destination, channel) => addRow(mix, channel, destination, 1));
      for (const term of cursor.terms) {
        addRow(stems, term.row, output[term.outputChannel], term.weight);
      }
      cursor.position += count;
      cursor.gain += cursor.slope * count;
      offset += count;
      sampleCount -= count;
    }
  }

  process(_inputs, [output]) {
    const quantumLength = output[0].length;
    for (const channel of output) channel.fill(0);
    for (let offset = 0; offset < quantumLength; ) {
      this.updateCursors();
      const isLooping = this.loop !== null && this.position < this.loop.stop;
      const stop = isLooping ? this.loop.stop : this.song.length;
      const sampleCount = Math.min(
        quantumLength - offset,
        this.remainingFadeLength || Infinity,
        this.activeCursor ? stop - this.position : Infinity,
      );
      for (const cursor of this.cursors) this.renderCursor(cursor, output, offset, sampleCount);
      offset += sampleCount;
      if (this.remainingFadeLength && !(this.remainingFadeLength -= sampleCount)) {
        this.finishCrossfade();
      }
      if (!this.remainingFadeLength) this.deleteEvictedChunks();
      if (this.activeCursor && (this.position += sampleCount) === stop) {
        this.position = isLooping ? this.loop.start : 0;
        this.isPlaying &&= isLooping;
        this.hasJumped = true;
      }
    }
    this.reportStatus(output);
    return true;
  }

  reportStatus(output) {
    for (const channel of output) {
      for (const sample of channel) this.peak = Math.max(this.peak, Math.abs(sample));
    }
    if (currentTime - this.reportTime < REPORT_INTERVAL_SECONDS) return;
    const { commandId, position, isPlaying, peak, activeCursor } = this;
    const isWaiting = isPlaying && activeCursor?.layerIndex !== this.layerIndex;
    this.port.postMessage({ commandId, position, isPlaying, isWaiting, peak });
    this.reportTime = currentTime;
    this.peak = 0;
  }
}

registerProcessor("mixer", MixerProcessor);
