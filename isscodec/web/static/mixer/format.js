// Text for the controls' values.

/** Return minutes and seconds, such as 1:23.5, with hours if there are any. */
export function formatTime(seconds, decimalCount = 1) {
  const scale = 10 ** decimalCount;
  const tickCount = Math.floor(seconds * scale + 1e-6);
  const minutes = Math.floor(tickCount / (60 * scale));
  const remainder = ((tickCount % (60 * scale)) / scale).toFixed(decimalCount);
  const secondsText = remainder.padStart(decimalCount ? decimalCount + 3 : 2, "0");
  if (minutes < 60) return `${minutes}:${secondsText}`;
  return `${Math.floor(minutes / 60)}:${String(minutes % 60).padStart(2, "0")}:${secondsText}`;
}

export function formatGain(decibels) {
  const sign = decibels > 0 ? "+" : decibels < 0 ? "\u2212" : "";
  return `${sign}${Math.abs(decibels).toFixed(1)} dB`;
}

/** Return the displayed and the spoken form of a pan position. */
export function formatPan(position) {
  if (!position) return ["C", "as mixed"];
  const [direction, percent] = [position < 0 ? "Left" : "Right", Math.round(Math.abs(position) * 100)];
  return [`${direction[0]}${percent}`, `${direction} ${percent}%`];
}
