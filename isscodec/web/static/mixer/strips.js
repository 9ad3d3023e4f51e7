// One row of controls for each stem. Names are only ever assigned as text.

import { formatGain, formatPan } from "./format.js";

const STEM_HUES = [28, 172, 268, 338, 205, 52, 130, 5, 235, 305, 88, 188];

const template = document.createElement("template");
template.innerHTML = `
  <div class="strip" role="group">
    <div class="controls">
      <div class="identity"><kbd aria-hidden="true"></kbd><bdi class="name"></bdi></div>
      <button class="mute" type="button">M</button>
      <button class="solo" type="button">S</button>
      <div class="sliders">
        <input class="fader" type="range" min="-48" max="12" step="0.5">
        <span class="gain-value value" aria-hidden="true"></span>
        <input class="pan" type="range" min="-1" max="1" step="0.05">
        <span class="pan-value value" aria-hidden="true"></span>
      </div>
    </div>
    <div class="lane"><canvas aria-hidden="true"></canvas><span class="warning"></span></div>
  </div>`;

export function createStrip(settings, stemIndex) {
  const { stems, channelCount } = settings.song;
  const stem = stems[stemIndex];
  const strip = template.content.firstElementChild.cloneNode(true);
  const findElement = (selector) => strip.querySelector(selector);
  const [mute, solo, fader, pan] = [".mute", ".solo", ".fader", ".pan"].map(findElement);
  const warning = findElement(".warning");

  strip.style.setProperty("--hue", STEM_HUES[stemIndex % STEM_HUES.length]);
  strip.setAttribute("aria-label", stem.name);
  findElement(".name").textContent = findElement(".name").title = stem.name;
  findElement("kbd").textContent = stemIndex + 1;
  warning.textContent = stem.warning ?? "";
  warning.id = `stem-warning-${stemIndex}`;
  for (const [control, label] of [[mute, "Mute"], [solo, "Solo"], [fader, "Gain"], [pan, "Pan"]]) {
    control.title = control.type === "range" ? `${label} (double-click to reset)` : label;
    control.setAttribute("aria-label", `${label} ${stem.name}`);
    if (stem.warning) control.setAttribute("aria-describedby", warning.id);
  }
  mute.disabled = solo.disabled = !stem.isSeparable || !stem.isInMix;
  fader.disabled = !stem.isInMix;
  pan.disabled = !stem.isInMix || channelCount < 2;

  for (const [button, key] of [[mute, "isMuted"], [solo, "isSoloed"]]) {
    button.onclick = () => settings.updateStem(stemIndex, { [key]: !settings.stems[stemIndex][key] });
  }
  for (const [slider, key] of [[fader, "gainDb"], [pan, "pan"]]) {
    slider.oninput = () => settings.updateStem(stemIndex, { [key]: slider.valueAsNumber });
    slider.ondblclick = () => settings.updateStem(stemIndex, { [key]: 0 });
  }

  const render = () => {
    const controls = settings.stems[stemIndex];
    const [panText, spokenPanText] = formatPan(controls.pan);
    mute.setAttribute("aria-pressed", controls.isMuted);
    solo.setAttribute("aria-pressed", controls.isSoloed);
    fader.value = controls.gainDb;
    fader.style.setProperty("--fill", (controls.gainDb - fader.min) / (fader.max - fader.min));
    fader.setAttribute("aria-valuetext", formatGain(controls.gainDb));
    findElement(".gain-value").textContent = formatGain(controls.gainDb);
    pan.value = controls.pan;
    pan.setAttribute("aria-valuetext", spokenPanText);
    findElement(".pan-value").textContent = panText;
    strip.classList.toggle("silent", settings.getGain(stemIndex) === 0);
  };
  settings.addEventListener("change", render);
  render();
  return strip;
}
