// The player page: connects the controls to the mixer of the selected song.

import { openExportDialog } from "./export.js";
import { fetchJson } from "./http.js";
import { Engine } from "./mixer/engine.js";
import { formatGain } from "./mixer/format.js";
import { MixerSettings, convertDbToGain } from "./mixer/settings.js";
import { createStrip } from "./mixer/strips.js";
import { Waveforms } from "./mixer/waveforms.js";
import { installShortcuts } from "./shortcuts.js";
import { Timeline } from "./timeline.js";

const METER_RANGE_DB = 48; // chosen: that of the faders
const METER_DECAY = 0.85; // tuned: for each status report
const CLIP_HOLD_MS = 1500; // tuned

const getElement = (id) => document.getElementById(id);
let session = null;
let latestRequestId = 0;

/** Assigns only a changed text, because a screen reader repeats each assignment. */
function setText(id, text) {
  if (getElement(id).textContent !== text) getElement(id).textContent = text;
}

const announce = (message) => setText("announcement", message);
const showError = (error) => setText("error", error.message);

function showSongDetails(song, engine) {
  document.title = `${song.title} \u2013 iss-play`;
  setText("title", song.title);
  const format = `${song.stems.length} stems \u00b7 ${song.sampleRate / 1000} kHz`;
  setText("subtitle", [song.artist, song.album, format].filter(Boolean).join(" \u00b7 "));
  const warnings = [...song.warnings];
  if (engine.dropsChannels) {
    warnings.push(`The output device plays only some of the ${song.channelCount} channels.`);
  }
  setText("warnings", warnings.join("\n"));
}

function connectTransport(engine) {
  const [play, meter, volume, layer] = ["play", "meter", "volume", "layer"].map(getElement);
  play.onclick = () => {
    setText("error", "");
    engine.setPlaying(!engine.isPlaying);
  };
  getElement("rewind").onclick = () => engine.seek(engine.loop?.start ?? 0);
  volume.oninput = () => {
    engine.setVolume(convertDbToGain(volume.valueAsNumber));
    volume.setAttribute("aria-valuetext", formatGain(volume.valueAsNumber));
    volume.style.setProperty("--fill", 1 - volume.value / volume.min);
    setText("volume-value", formatGain(volume.valueAsNumber));
  };
  volume.oninput();

  const labels = engine.song.layerRates.map((rate) => `${Number(rate.toPrecision(3))} kbit/s`);
  layer.replaceChildren(...(labels.length ? labels : ["Model only"]).map((text) => new Option(text)));
  layer.selectedIndex = engine.layerIndex;
  layer.disabled = labels.length < 2;
  layer.onchange = () => engine.setLayer(layer.selectedIndex);

  let [meterPeak, clipTime] = [0, -Infinity];
  const renderStatus = () => {
    const label = engine.isPlaying ? "Pause" : "Play";
    if (play.getAttribute("aria-label") !== label) play.setAttribute("aria-label", label);
    getElement("tracks").dataset.buffered = engine.isBuffered;
    setText("waiting", engine.isPlaying && engine.isWaiting ? "Decoding\u2026" : "");
    meterPeak = Math.max(engine.peak, meterPeak * METER_DECAY);
    const level = Math.max(1 + (20 * Math.log10(meterPeak)) / METER_RANGE_DB, 0);
    meter.style.transform = `scaleX(${Math.min(level, 1).toFixed(2)})`;
    if (engine.peak > 1) clipTime = performance.now();
    setText("clipping", performance.now() - clipTime < CLIP_HOLD_MS ? "Clipping" : "");
  };
  engine.addEventListener("status", renderStatus);
  engine.addEventListener("error", (event) => showError(event.detail));
  renderStatus();
}

function connectSettings(engine, settings) {
  const [karaoke, { karaokeError }] = [getElement("karaoke"), engine.song];
  karaoke.disabled = karaokeError !== null;
  karaoke.title = karaokeError ?? "Mute the voices (K)";
  karaoke.onclick = () => settings.setKaraoke(!settings.isKaraoke);
  getElement("reset").onclick = () => {
    settings.reset();
    announce("All stems reset");
  };
  const applySettings = () => {
    const terms = settings.buildDifferenceTerms();
    engine.setTerms(terms);
    karaoke.setAttribute("aria-pressed", settings.isKaraoke);
    setText("mix-state", terms.length ? "Remix" : "Original mix");
  };
  settings.addEventListener("change", applySettings);
  applySettings();
}

function setSession(nextSession) {
  session?.engine.close();
  session?.waveforms.close();
  session = nextSession;
  getElement("transport").inert = getElement("export").disabled = session === null;
  getElement("tracks").hidden = session === null;
}

async function openSong(songIndex) {
  const requestId = ++latestRequestId;
  setSession(null);
  for (const id of ["error", "warnings", "subtitle"]) setText(id, "");
  setText("title", "Opening\u2026");
  try {
    const songUrl = `songs/${songIndex}`;
    const song = await fetchJson(songUrl);
    const engine = await Engine.create(songUrl, song);
    if (requestId !== latestRequestId) return engine.close();
    const [settings, waveforms] = [new MixerSettings(song), new Waveforms(engine)];
    const strips = song.stems.map((_, stemIndex) => createStrip(settings, stemIndex));
    getElement("strips").replaceChildren(...strips);
    getElement("tracks").style.setProperty("--stem-count", strips.length);
    getElement("tracks").querySelectorAll("canvas").forEach((canvas, rowIndex) => {
      waveforms.attachCanvas(canvas, rowIndex);
    });
    showSongDetails(song, engine);
    connectTransport(engine);
    connectSettings(engine, settings);
    setSession({ engine, settings, waveforms, announce, timeline: new Timeline(engine, announce) });
    getElement("tracks").dataset.waveforms = "loading";
    await waveforms.load();
    if (requestId === latestRequestId) getElement("tracks").dataset.waveforms = "loaded";
  } catch (error) {
    if (requestId !== latestRequestId) return;
    if (!session) setText("title", "Cannot open this song");
    showError(error);
  }
}

async function initialisePage() {
  const { labels, formats } = await fetchJson("songs");
  const songSelect = getElement("song");
  for (const label of labels) songSelect.add(new Option(label));
  songSelect.parentElement.hidden = labels.length < 2;
  songSelect.onchange = () => openSong(songSelect.selectedIndex);
  for (const format of formats) getElement("export-format").add(new Option(format.toUpperCase(), format));
  getElement("export").onclick = () => openExportDialog(session);
  getElement("help").onclick = () => getElement("help-dialog").showModal();
  for (const button of document.querySelectorAll("dialog .close")) {
    button.onclick = () => button.closest("dialog").close();
  }
  installShortcuts(() => session);
  await openSong(0);
}

initialisePage().catch(showError);
