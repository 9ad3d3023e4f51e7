// Chunk addressing, shared by the page and the audio thread. Positions are sample indices.

export const FADE_SECONDS = 0.012; // tuned: removes clicks, and is too short to hear as a fade
export const MIX_SOURCE = "mix";

export const getLayerSource = (layerIndex) => `layers/${layerIndex}`;

/** Return the chunk's URL relative to its song, which is also its cache key. */
export const getChunkKey = (source, chunkIndex) => `${source}/${chunkIndex}`;

/** Return up to `maxCount` chunk indices in the order in which playback needs them. */
export function listUpcomingChunks(song, position, loop, maxCount) {
  const indices = new Set();
  const addRange = (start, stop) => {
    const stopIndex = Math.min(stop, song.length) / song.chunkLength;
    let index = Math.floor(start / song.chunkLength);
    for (; index < stopIndex && indices.size < maxCount; index++) indices.add(index);
  };
  if (loop && position < loop.stop) {
    // The crossfade at the loop's end reads beyond it.
    const stop = loop.stop + getReadAheadLength(song.sampleRate);
    addRange(position, stop);
    addRange(loop.start, stop);
  } else {
    addRange(position, song.length);
  }
  return [...indices];
}

export const getFadeLength = (sampleRate) => Math.ceil(FADE_SECONDS * sampleRate);

const RENDER_QUANTUM_LENGTH = 128; // fixed by Web Audio

/** Return the samples that must be loaded ahead, so that playback can always fade out. */
export const getReadAheadLength = (sampleRate) =>
  getFadeLength(sampleRate) + 2 * RENDER_QUANTUM_LENGTH;
