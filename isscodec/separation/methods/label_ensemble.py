"""The method for sources that have only labels: the mean of the masks of several fits.

Labels do not give a source's type, so some members of the ensemble model it as a voice and the
others by NMF. Each member has its own random initialisation.
"""

from copy import deepcopy
from itertools import combinations

import numpy as np

from isscodec.dsp.arrays import BoolArray, Float32Array
from isscodec.dsp.signal import Progress
from isscodec.errors import InputError
from isscodec.runtime.parallel import map_in_order
from isscodec.separation.analysis import REST
from isscodec.separation.methods.base import SeparationProblem
from isscodec.separation.methods.fitting import build_nmf_model, compute_soft_masks, fit_models
from isscodec.separation.methods.label_weights import LabelWeights
from isscodec.separation.models.base import SourceModel
from isscodec.separation.models.voice import PITCH_STEP_SEMITONES, VoiceModel, compute_mix_envelope

MAX_CONCURRENT_FITS = 2  # limits memory: each fit holds about a dozen spectrograms

# All tuned.
MEMBER_COUNT = 4
VOICE_MEMBER_COUNT = 3
ITERATION_COUNT = 21
SOURCE_COMPONENT_COUNT = 16
ACCOMPANIMENT_COMPONENT_COUNT = 48
VOICE_PITCHES = np.arange(43, 77, PITCH_STEP_SEMITONES)  # MIDI pitches: 98 to 698 Hz
VOICE_INITIAL_GAIN = 0.15
FULL_COVERAGE_FRACTION = 0.98  # if labels cover more of the mix, too little is left to fit `REST`


def _check_distinguishable(problem: SeparationProblem, activity: dict[str, BoolArray]) -> None:
    """Two sources without a model must differ in their active frames, or one must have a region."""
    labels = problem.labels
    names_with_regions = {label.name for label in labels.labels if label.frequency_range_hz}
    for first_name, second_name in combinations(activity, 2):
        has_region = bool({first_name, second_name} & names_with_regions)
        if has_region or not np.array_equal(activity[first_name], activity[second_name]):
            continue
        if second_name != REST:
            raise InputError(
                f"{labels.display_name}: '{first_name}' and '{second_name}' always play together, "
                "so they cannot be separated; label a passage or a region with only one of them"
            )
        if len(activity) == 2:
            problem.warn(
                f"{labels.display_name}: '{first_name}' is labelled throughout, so it is assumed "
                "to be the lead voice; leave its pauses unlabelled, or add regions"
            )


def _find_accompaniment(
    problem: SeparationProblem, activity: dict[str, BoolArray]
) -> tuple[str, BoolArray]:
    """Return the name of the accompaniment, and the frames in which `REST` is active.

    The accompaniment is `REST`, unless the time labels of several sources cover the mix. Then it
    is the source with the most active frames, and `REST` gets only the unlabelled frames.
    """
    labels = problem.labels
    timed_names = [name for name in problem.unmodelled_names if labels.has_time_label(name)]
    if len(timed_names) > 1 and REST not in labels.source_names:
        is_labelled = np.any([activity[name] for name in timed_names], axis=0)
        frame_weights = problem.analysis.spectrogram.sum(axis=1)
        if np.average(is_labelled, weights=frame_weights) > FULL_COVERAGE_FRACTION:
            return max(timed_names, key=lambda name: activity[name].sum()), ~is_labelled
    return REST, activity[REST]


class LabelEnsembleMethod:
    def is_applicable(self, problem: SeparationProblem) -> bool:
        return bool(problem.unmodelled_names)

    def compute_masks(self, problem: SeparationProblem, progress: Progress | None) -> Float32Array:
        analysis, names, labels = problem.analysis, problem.source_names, problem.labels
        activity = {
            name: labels.compute_activity(name, analysis)
            for name in [*problem.unmodelled_names, REST]
        }
        _check_distinguishable(problem, activity)
        accompaniment_name, activity[REST] = _find_accompaniment(problem, activity)

        def build_model(name: str, member_index: int) -> SourceModel:
            is_active, seed = activity[name], (member_index, names.index(name))
            if name in (REST, accompaniment_name):
                return build_nmf_model(analysis, is_active, ACCOMPANIMENT_COMPONENT_COUNT, seed)
            if member_index < VOICE_MEMBER_COUNT:
                envelope = compute_mix_envelope(analysis, is_active)
                return VoiceModel(analysis.transform, VOICE_PITCHES, envelope, VOICE_INITIAL_GAIN)
            return build_nmf_model(analysis, is_active, SOURCE_COMPONENT_COUNT, seed)

        def fit_member(member_index: int) -> Float32Array:
            models = list(deepcopy(problem.models))
            models += [(name, build_model(name, member_index)) for name in activity]
            label_weights = LabelWeights(labels, names, analysis)
            fit_models(analysis, models, label_weights, ITERATION_COUNT)
            return compute_soft_masks(analysis, names, models, label_weights.weights)

        threads = min(analysis.threads or MAX_CONCURRENT_FITS, MAX_CONCURRENT_FITS)
        masks = np.zeros((len(names), *analysis.spectrogram.shape), np.float32)
        fits = map_in_order(fit_member, range(MEMBER_COUNT), threads)
        for completed_count, member_masks in enumerate(fits, 1):
            masks += member_masks
            if progress:
                progress(completed_count / MEMBER_COUNT)
        masks /= MEMBER_COUNT
        return masks
