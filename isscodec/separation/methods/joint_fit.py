"""The method for sources that all have a model: one joint fit, with an NMF model of the rest."""

from copy import deepcopy

from isscodec.dsp.arrays import Float32Array
from isscodec.dsp.signal import Progress
from isscodec.separation.analysis import REST
from isscodec.separation.methods.base import SeparationProblem
from isscodec.separation.methods.fitting import (
    build_nmf_model,
    compute_soft_masks,
    compute_unexplained_ratio,
    fit_models,
)
from isscodec.separation.methods.label_weights import LabelWeights

# All tuned.
ITERATION_COUNT = 20
TRIAL_ITERATION_COUNT = 8
REST_COMPONENT_COUNT = 20
FULL_GAIN_UNEXPLAINED_RATIO = 0.3  # below this, the initial gain of `REST` falls in proportion


class JointFitMethod:
    """An NMF model takes energy from every source, so `REST` gets one only where it is needed.

    It is needed if `REST` has labels, or if a trial fit without it leaves more than
    `max_unexplained_ratio` of the mix unexplained.
    """

    def is_applicable(self, problem: SeparationProblem) -> bool:
        return not problem.unmodelled_names

    def compute_masks(self, problem: SeparationProblem, progress: Progress | None) -> Float32Array:
        analysis, names, labels = problem.analysis, problem.source_names, problem.labels
        models = deepcopy(problem.models)
        fit_models(analysis, models, LabelWeights(labels, names, analysis), TRIAL_ITERATION_COUNT)
        label_weights = LabelWeights(labels, names, analysis)
        if REST in labels.source_names:
            unexplained_ratio = 1.0
        else:
            unexplained_ratio = compute_unexplained_ratio(analysis, models, label_weights.weights)
        if unexplained_ratio > problem.max_unexplained_ratio:
            initial_gain = min(unexplained_ratio / FULL_GAIN_UNEXPLAINED_RATIO, 1)
            frame_gains = labels.compute_activity(REST, analysis) * initial_gain
            rest_model = build_nmf_model(analysis, frame_gains, REST_COMPONENT_COUNT, seed=[0])
            models = [*problem.models, (REST, rest_model)]  # discards the trial fit
        fit_models(analysis, models, label_weights, ITERATION_COUNT, progress)
        return compute_soft_masks(analysis, names, models, label_weights.weights)
