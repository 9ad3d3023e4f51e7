// The export dialog. The server renders the file from the mixer's settings.

import { fetchJson } from "./http.js";

const POLL_INTERVAL_MS = 200; // tuned

const getElement = (id) => document.getElementById(id);

async function renderExport(songUrl, request) {
  const [dialog, progress] = [getElement("export-dialog"), getElement("export-progress")];
  const exportUrl = `exports/${(await fetchJson(`${songUrl}/exports`, "POST", request)).id}`;
  while (dialog.open) {
    const status = await fetchJson(exportUrl);
    progress.value = status.fraction;
    if (status.isDone) {
      const link = document.createElement("a");
      Object.assign(link, { href: `${exportUrl}/file`, download: status.fileName }).click();
      return [`Exported ${status.fileName}`, ...status.warnings].join("\n");
    }
    await new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL_MS));
  }
  await fetchJson(exportUrl, "DELETE");
  return "";
}

export function openExportDialog({ engine, settings, timeline }) {
  const [button, message, progress, rangeCheckbox] = ["start", "message", "progress", "range"].map(
    (name) => getElement(`export-${name}`),
  );
  const { range } = timeline;
  rangeCheckbox.disabled = range === null;
  rangeCheckbox.checked = false;
  message.textContent = "";
  button.onclick = async () => {
    if (!progress.hidden) return; // an export is running
    Object.assign(progress, { hidden: false, value: 0 });
    message.textContent = "Rendering\u2026";
    message.textContent = await renderExport(engine.songUrl, {
      format: getElement("export-format").value,
      range: rangeCheckbox.checked ? [range.start, range.stop] : null,
      layerIndex: engine.layerIndex,
      isKaraoke: settings.isKaraoke,
      stems: settings.stems,
    }).catch((error) => `Export failed: ${error.message}`);
    progress.hidden = true;
  };
  getElement("export-dialog").showModal();
}
