// Keyboard shortcuts. Most click a control, so a disabled control also disables its shortcut.

const SEEK_STEP_SECONDS = 5; // chosen
const BUTTON_IDS = {
  " ": "play",
  home: "rewind",
  a: "loop-start",
  b: "loop-stop",
  l: "loop",
  k: "karaoke",
  r: "reset",
  e: "export",
  "?": "help",
};

const getElement = (id) => document.getElementById(id);

/** Whether the focused control has a native function for the event's key. */
function isNativeKey({ target, key }) {
  if (target.matches("select")) return true;
  if (target.matches("button")) return key === " ";
  return target.matches("input") && /^(Arrow|Home$)/.test(key);
}

function findAction(event, { engine, announce }) {
  const clickButton = (button) => () => {
    if (event.repeat) return;
    button.click();
    if (!button.hasAttribute("aria-pressed") || button.id === "loop") return;
    const state = button.getAttribute("aria-pressed") === "true" ? "on" : "off";
    const label = button.getAttribute("aria-label") ?? button.textContent;
    announce(`${label}: ${button.disabled ? "unavailable" : state}`);
  };
  const key = event.key.toLowerCase();
  if (Object.hasOwn(BUTTON_IDS, key)) return clickButton(getElement(BUTTON_IDS[key]));
  if (key === "arrowleft" || key === "arrowright") {
    const stepSeconds = key === "arrowleft" ? -SEEK_STEP_SECONDS : SEEK_STEP_SECONDS;
    return () => engine.seek(engine.position + stepSeconds * engine.song.sampleRate);
  }
  if (key === "," || key === ".") {
    const select = getElement("layer");
    const option = select.options[select.selectedIndex + (key === "," ? -1 : 1)];
    return () => {
      if (!option) return;
      option.selected = true;
      select.dispatchEvent(new Event("change"));
      announce(`Layer ${option.text}`);
    };
  }
  // `code` identifies a digit key also with Shift. 0 is the tenth stem.
  const digit = /^Digit(\d)$/.exec(event.code)?.[1];
  const strip = digit && getElement("strips").children[(Number(digit) + 9) % 10];
  return strip ? clickButton(strip.querySelector(event.shiftKey ? ".solo" : ".mute")) : null;
}

/** `getSession` returns the open song's objects, or null. */
export function installShortcuts(getSession) {
  document.addEventListener("keydown", (event) => {
    const isModified = event.ctrlKey || event.metaKey || event.altKey;
    const isEnabled = getElement("shortcuts-enabled").checked && getSession();
    if (!isEnabled || isModified || document.querySelector("dialog[open]")) return;
    const action = isNativeKey(event) ? null : findAction(event, getSession());
    if (!action) return;
    event.preventDefault();
    action();
  });
  // A clicked button does not take the focus, so that Space still plays and pauses.
  document.addEventListener("mousedown", (event) => {
    if (!event.target.closest("button") || event.target.closest("dialog")) return;
    event.preventDefault();
    document.activeElement.blur();
  });
}
