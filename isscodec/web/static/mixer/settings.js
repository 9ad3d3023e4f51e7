// The mixer's controls, with the semantics of remix/settings.py. The browser tests compare the two.

const DEFAULT_CONTROLS = { gainDb: 0, pan: 0, isMuted: false, isSoloed: false };

export const convertDbToGain = (decibels) => 10 ** (decibels / 20);

/** Return the [output][input] matrix of the front channels, for -1 (left) to 1 (right). */
function buildPanMatrix(position) {
  const crossfeed = Math.sin((Math.abs(position) * Math.PI) / 2);
  const scale = 1 / Math.sqrt(1 + crossfeed);
  const [far, cross, near] = [Math.sqrt(1 - crossfeed ** 2) * scale, crossfeed * scale, scale];
  return position > 0 ? [[far, 0], [cross, near]] : [[near, cross], [0, far]];
}

/** Dispatches "change". */
export class MixerSettings extends EventTarget {
  constructor(song) {
    super();
    this.song = song;
    this.reset();
  }

  reset() {
    this.stems = this.song.stems.map(() => ({ ...DEFAULT_CONTROLS }));
    this.isKaraoke = false;
    this.dispatchEvent(new Event("change"));
  }

  updateStem(stemIndex, controls) {
    Object.assign(this.stems[stemIndex], controls);
    this.dispatchEvent(new Event("change"));
  }

  setKaraoke(isKaraoke) {
    this.isKaraoke = isKaraoke;
    this.dispatchEvent(new Event("change"));
  }

  /** Return the stem's linear gain. A mute overrides solo and the fader. */
  getGain(stemIndex) {
    const { gainDb, isMuted, isSoloed } = this.stems[stemIndex];
    const isExcluded = !isSoloed && this.stems.some((controls) => controls.isSoloed);
    const isRemovedVoice = this.isKaraoke && this.song.stems[stemIndex].isVoice;
    return isMuted || isExcluded || isRemovedVoice ? 0 : convertDbToGain(gainDb);
  }

  /** Return the non-zero entries of each stem's `gain * pan - identity`; none for the plain mix. */
  buildDifferenceTerms() {
    const { channelCount } = this.song;
    const terms = [];
    this.stems.forEach(({ pan }, stemIndex) => {
      const [gain, panMatrix] = [this.getGain(stemIndex), buildPanMatrix(pan)];
      for (let outputChannel = 0; outputChannel < channelCount; outputChannel++) {
        for (let inputChannel = 0; inputChannel < channelCount; inputChannel++) {
          const identity = Number(outputChannel === inputChannel);
          const weight = gain * (panMatrix[outputChannel]?.[inputChannel] ?? identity) - identity;
          const row = stemIndex * channelCount + inputChannel;
          if (weight) terms.push({ row, outputChannel, weight });
        }
      }
    });
    return terms;
  }
}
