"""A sweep's output directory: its reports, and a cache of trial results from which it resumes."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from isscodec.audio.outputs import check_outputs, write_bytes
from isscodec.errors import OutputError
from isscodec.evaluation.results import TrialResult
from isscodec.plotting.figures import IMAGE_FORMATS

JSON_FILE_NAME = "sweep.json"
CSV_FILE_NAME = "results.csv"
SUMMARY_FILE_NAME = "summary.md"
PLOT_FILE_NAMES = [f"{name}.{format}" for name in ("overall", "stems") for format in IMAGE_FORMATS]
REPORT_FILE_NAMES = (CSV_FILE_NAME, SUMMARY_FILE_NAME, *PLOT_FILE_NAMES)
TRIAL_DIRECTORY_NAME = "trials"
TRIAL_SUFFIX = ".trial.json"
KEY_DIGEST_LENGTH = 24  # hexadecimal digits; derived: 96 bits make a collision negligible


def _encode_json(value: object) -> bytes:
    return json.dumps(value, indent=2, allow_nan=False).encode() + b"\n"


def _read_json_object(path: Path) -> dict[str, Any]:
    """Returns an empty dictionary if `path` is missing, unreadable or not a JSON object."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


class TrialCache:
    def __init__(
        self, output_directory: Path, conditions: Mapping[str, Any], force: bool = False
    ) -> None:
        """Open `output_directory` for results measured under `conditions`, a JSON object.

        Raises OutputError if it holds results of other conditions, or unrelated files with the
        reports' names. With `force`, those and all cached trials are deleted instead.
        """
        self.output_directory = output_directory
        self.conditions = json.loads(_encode_json(conditions))
        stored_conditions = None
        if not force:
            stored_conditions = _read_json_object(self._json_path).get("conditions")
        is_resuming = stored_conditions == self.conditions
        if isinstance(stored_conditions, dict) and not is_resuming:
            changed_keys = [
                key for key, value in self.conditions.items() if stored_conditions.get(key) != value
            ]
            raise OutputError(
                f"{output_directory}: holds a sweep that differs in {', '.join(changed_keys)}; "
                "choose another directory as `output`, or discard that sweep with `force=True`"
            )
        output_paths = [output_directory / name for name in (JSON_FILE_NAME, *REPORT_FILE_NAMES)]
        check_outputs(output_paths, force=force or is_resuming)
        if not is_resuming:
            trial_paths = (output_directory / TRIAL_DIRECTORY_NAME).glob(f"*{TRIAL_SUFFIX}")
            for path in [*output_paths, *trial_paths]:
                path.unlink(missing_ok=True)
            # Store the conditions first, so that an interrupted sweep can resume.
            self.write_json({"conditions": self.conditions})

    @property
    def _json_path(self) -> Path:
        return self.output_directory / JSON_FILE_NAME

    def _get_trial_path(self, key: object) -> Path:
        digest = hashlib.sha256(_encode_json([self.conditions, key])).hexdigest()
        file_name = f"{digest[:KEY_DIGEST_LENGTH]}{TRIAL_SUFFIX}"
        return self.output_directory / TRIAL_DIRECTORY_NAME / file_name

    def load_result(self, key: object) -> TrialResult | None:
        """The result saved under `key`, a JSON value; None if it is missing or corrupt."""
        try:
            return TrialResult.from_json(_read_json_object(self._get_trial_path(key)))
        except (KeyError, TypeError):
            return None

    def save_result(self, key: object, result: TrialResult) -> None:
        write_bytes(self._get_trial_path(key), _encode_json(result.to_json()))

    def write_json(self, content: Mapping[str, Any]) -> None:
        write_bytes(self._json_path, _encode_json(content))

    def write_reports(self, reports: Mapping[str, bytes]) -> None:
        """Write `reports` by file name, and delete an earlier run's reports that it lacks."""
        for name in REPORT_FILE_NAMES:
            path = self.output_directory / name
            if name in reports:
                write_bytes(path, reports[name])
            elif os.path.exists(path):
                path.unlink()
