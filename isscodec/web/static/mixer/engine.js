// Playback of one song: the transport, and a bounded window of chunks for the audio thread.

import { fetchFloats } from "../http.js";
import { MIX_SOURCE, getChunkKey, getLayerSource, listUpcomingChunks } from "./chunks.js";

const MAX_LAYER_BUFFER_BYTES = 2 ** 27; // chosen: 9 s of 40 stereo stems at 44.1 kHz
const MIN_BUFFERED_CHUNK_COUNT = 4; // derived: a loop point can need two chunks at each end
const MAX_BUFFERED_CHUNK_COUNT = 24; // tuned: two of the decoder's segments
const VOLUME_TIME_CONSTANT_SECONDS = 0.01; // tuned
const DOWNMIXED_CHANNEL_COUNTS = [1, 2, 4, 6]; // the layouts that Web Audio defines

/** Dispatches "status" when its public fields change, and "error" with an Error as `detail`. */
export class Engine extends EventTarget {
  position = 0;
  isPlaying = false;
  /** Whether playback is waiting for the mix, the stems or the selected layer. */
  isWaiting = false;
  /** The output's recent peak magnitude. */
  peak = 0;
  loop = null;
  layerIndex;

  #context;
  #node;
  #volumeNode;
  #volume = 1;
  #commandId = 0;
  #previousLayerIndex = null;
  #loadedKeys = new Set();
  #pendingRequests = new Set(); // "mix" and "stems": one request of each type at a time
  #hasFailed = false;

  static async create(songUrl, song) {
    const engine = new Engine(songUrl, song);
    await engine.#connect();
    return engine;
  }

  constructor(songUrl, song) {
    super();
    this.songUrl = songUrl;
    this.song = song;
    this.layerIndex = Math.max(song.layerRates.length - 1, 0);
  }

  async #connect() {
    const { sampleRate, channelCount } = this.song;
    const context = (this.#context = new AudioContext({ sampleRate }));
    await context.audioWorklet.addModule(new URL("processor.js", import.meta.url));
    if (channelCount > 2 && channelCount <= context.destination.maxChannelCount) {
      context.destination.channelCount = channelCount;
    }
    this.#node = new AudioWorkletNode(context, "mixer", {
      numberOfInputs: 0,
      outputChannelCount: [channelCount],
      processorOptions: { song: this.song },
    });
    this.#node.port.onmessage = ({ data }) => this.#handleStatus(data);
    this.#node.onprocessorerror = () => this.#reportError(new Error("The audio thread failed."));
    this.#volumeNode = new GainNode(context);
    this.#node.connect(this.#volumeNode).connect(context.destination);
    this.#sendCommand({ layerIndex: this.layerIndex });
  }

  /** Whether the output device lacks channels that the browser cannot downmix. */
  get dropsChannels() {
    const { channelCount } = this.song;
    const isDownmixed = DOWNMIXED_CHANNEL_COUNTS.includes(channelCount);
    return !isDownmixed && channelCount > this.#context.destination.channelCount;
  }

  /** Whether the whole window is loaded, so that other requests do not delay playback. */
  get isBuffered() {
    return !this.#pendingRequests.size;
  }

  setPlaying(isPlaying) {
    if (isPlaying) this.#context.resume();
    this.isPlaying = isPlaying;
    this.#sendCommand({ isPlaying });
  }

  seek(position) {
    this.position = Math.min(Math.max(Math.round(position), 0), this.song.length - 1);
    this.#sendCommand({ position: this.position });
  }

  /** Set `{start, stop}` in samples, or null. It applies while the position is before `stop`. */
  setLoop(loop) {
    this.loop = loop;
    this.#sendCommand({ loop });
  }

  setLayer(layerIndex) {
    if (layerIndex === this.layerIndex) return;
    [this.#previousLayerIndex, this.layerIndex] = [this.layerIndex, layerIndex];
    this.#sendCommand({ layerIndex });
  }

  /** Set the result of `MixerSettings.buildDifferenceTerms`. */
  setTerms(terms) {
    this.#sendCommand({ terms });
  }

  setVolume(gain) {
    if (gain === this.#volume) return;
    this.#volume = gain;
    const { currentTime } = this.#context;
    this.#volumeNode.gain.setTargetAtTime(gain, currentTime, VOLUME_TIME_CONSTANT_SECONDS);
  }

  close() {
    this.#node.port.onmessage = null;
    this.#context.close();
    this.#node = null;
  }

  #sendCommand(fields) {
    this.#hasFailed = false; // a user's action retries a failed request
    if ("position" in fields || "isPlaying" in fields) this.#commandId++;
    this.#node.port.postMessage({ type: "set", commandId: this.#commandId, ...fields });
    this.#updateWindow();
    this.dispatchEvent(new Event("status"));
  }

  #handleStatus({ commandId, position, isPlaying, isWaiting, peak }) {
    if (commandId !== this.#commandId) return; // it predates the latest seek, play or pause
    Object.assign(this, { position, isPlaying, isWaiting, peak: peak * this.#volume });
    this.#updateWindow();
    this.dispatchEvent(new Event("status"));
  }

  #reportError(error) {
    this.#hasFailed = true;
    this.dispatchEvent(new CustomEvent("error", { detail: error }));
  }

  #updateWindow() {
    const { stems, channelCount, chunkLength } = this.song;
    const chunkBytes = stems.length * channelCount * chunkLength * Float32Array.BYTES_PER_ELEMENT;
    const chunkCount = Math.min(
      Math.max(Math.floor(MAX_LAYER_BUFFER_BYTES / chunkBytes), MIN_BUFFERED_CHUNK_COUNT),
      MAX_BUFFERED_CHUNK_COUNT,
    );
    const indices = listUpcomingChunks(this.song, this.position, this.loop, chunkCount);
    const listKeys = (source) => indices.map((index) => getChunkKey(source, index));
    const mixKeys = listKeys(MIX_SOURCE);
    const stemKeys = listKeys(getLayerSource(this.layerIndex));
    // The previous layer plays until the new one is loaded, and makes switching back immediate.
    const previousKeys = listKeys(getLayerSource(this.#previousLayerIndex));
    const retainedKeys = new Set([...mixKeys, ...stemKeys, ...previousKeys]);
    for (const key of this.#loadedKeys) {
      if (retainedKeys.has(key)) continue;
      this.#loadedKeys.delete(key);
      this.#node.port.postMessage({ type: "evict", key });
    }
    this.#loadNextChunk("mix", mixKeys);
    // The first sound needs only the mix, so the decoder does not compete with it.
    if (this.#loadedKeys.has(mixKeys[0])) this.#loadNextChunk("stems", stemKeys);
  }

  async #loadNextChunk(requestType, keys) {
    const key = keys.find((candidate) => !this.#loadedKeys.has(candidate));
    if (!key || this.#hasFailed || this.#pendingRequests.has(requestType)) return;
    this.#pendingRequests.add(requestType);
    try {
      const samples = await fetchFloats(`${this.songUrl}/${key}`);
      this.#node?.port.postMessage({ type: "chunk", key, samples }, [samples.buffer]);
      this.#loadedKeys.add(key);
    } catch (error) {
      if (this.#node) this.#reportError(error);
    }
    this.#pendingRequests.delete(requestType);
    if (!this.#node) return;
    this.#updateWindow();
    this.dispatchEvent(new Event("status"));
  }
}
