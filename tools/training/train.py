"""Train the symbol model and the post-filter on a directory of songs.

    python -m tools.training.train SONGS -o weights/

Each directory in SONGS holds one song's stems. It needs the `train` extra. The encoder's indices
depend on the symbol model, so training alternates between encoding clips and fitting the network.
"""

from functools import partial
from pathlib import Path

import click
import numpy as np
import torch
from threadpoolctl import threadpool_limits

from isscodec.coding.index_coder import CLASS_STARTS, OUTPUT_COUNT, SIGN_OUTPUT
from isscodec.coding.parameter_coder import TABLE_TYPES, WEIGHTS_SHAPE
from isscodec.coding.perceptron import pack_network
from isscodec.coding.post_filter import (
    LOG2_VARIANCE_OUTPUT,
    MAX_LOG2_VARIANCE,
    MIN_LOG2_VARIANCE,
    REGRESSOR_COUNT,
)
from isscodec.coding.weights import CURRENT_SYMBOL_MODEL, POST_FILTER, SYMBOL_MODELS, SymbolModel
from isscodec.runtime.parallel import map_in_order
from tools.training.clips import TrainingSong, load_songs
from tools.training.examples import TrainingExamples, generate_examples
from tools.training.networks import create_network, fit_network, quantise_network
from tools.training.outputs import (
    POST_FILTER_FILE,
    SYMBOL_MODEL_FILE,
    prepare_output_directory,
    save_weights,
)
from tools.training.recording import INDEX_COLUMN, QUANTISER_COLUMN

SYMBOL_LAYER_WIDTHS = SYMBOL_MODELS[CURRENT_SYMBOL_MODEL].layer_widths  # hidden ones may change

# All tuned.
ROUNDS = ((0.05, 0.04), (0.15, 0.1), (1.0, 1.0))  # fractions of the clips and of the steps
CLIPS_PER_BATCH = 20  # the parameter coder's initial weights are averaged over each batch
VARIANCE_LOSS_WEIGHT = 0.01
POST_FILTER_STEP_DIVISOR = 3


def count_binary_symbols(examples: np.ndarray) -> np.ndarray:
    """Binarise the indices of `examples` as `index_coder.code_index` does.

    Return (examples, 2, OUTPUT_COUNT): how many symbols each output codes, and how many are 1.
    """
    quantisers, indices = examples[:, QUANTISER_COLUMN], examples[:, INDEX_COLUMN]
    classes = np.searchsorted(CLASS_STARTS, np.abs(indices), "right") - 1
    counts, rows = np.zeros((len(indices), 2, OUTPUT_COUNT), np.int8), np.arange(len(indices))
    for position in range(classes.max() + 1):  # in the unary code
        output = 2 * position + quantisers if position < 2 else min(position + 3, OUTPUT_COUNT - 1)
        counts[rows, 0, output] += classes >= position
        counts[rows, 1, output] += classes > position
    counts[:, 0, SIGN_OUTPUT], counts[:, 1, SIGN_OUTPUT] = indices != 0, indices < 0
    return counts


def compute_code_length(logits: torch.Tensor, counts: torch.Tensor) -> torch.Tensor:
    """Return the mean cross-entropy in bits per index, from base-2 `logits`."""
    counts = counts.float()
    bits_per_zero = torch.nn.functional.softplus(logits, beta=np.log(2))
    return (counts[:, 0] * bits_per_zero - counts[:, 1] * logits).sum() / len(logits)


def compute_post_filter_loss(outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Return the mean squared error, plus the variance's Gaussian loss in bins whose value is 0."""
    regressors, errors = targets[:, :-1], targets[:, -1]
    squared_residuals = (errors - (outputs[:, :REGRESSOR_COUNT] * regressors).sum(1)) ** 2
    log2_variance = outputs[:, LOG2_VARIANCE_OUTPUT].clamp(MIN_LOG2_VARIANCE, MAX_LOG2_VARIANCE)
    log_variance = log2_variance * np.log(2)
    variance_loss = squared_residuals.detach() * torch.exp(-log_variance) + log_variance
    is_zero = regressors[:, 0] == 0
    return (squared_residuals + VARIANCE_LOSS_WEIGHT * variance_loss * is_zero).mean()


def collect_examples(
    songs: list[TrainingSong], symbol_model: SymbolModel, clip_count: int, seed: tuple[int, int]
) -> TrainingExamples:
    """Concatenate the examples of `clip_count` clips, updating the context weights per batch."""
    clips: list[TrainingExamples] = []
    for start in range(0, clip_count, CLIPS_PER_BATCH):
        seeds = [(*seed, index) for index in range(start, min(start + CLIPS_PER_BATCH, clip_count))]
        clips += map_in_order(partial(generate_examples, songs, symbol_model), seeds)
        mean_weights = np.mean([clip.context_weights for clip in clips[start:]], 0)
        symbol_model = symbol_model._replace(context_weights=mean_weights.round().astype(np.int64))
    return TrainingExamples(
        np.concatenate([clip.symbols for clip in clips]),
        np.concatenate([clip.post_filter_inputs for clip in clips]),
        np.concatenate([clip.post_filter_targets for clip in clips]),
        symbol_model.context_weights,
    )


def train_networks(
    songs: list[TrainingSong], clip_count: int, step_count: int, seed: int, output_directory: Path
) -> None:
    """Save the symbol model and then the post-filter, each as soon as it is fitted."""
    network = create_network(SYMBOL_LAYER_WIDTHS)
    context_weights = np.zeros((len(TABLE_TYPES), *WEIGHTS_SHAPE), np.int64)
    for round_index, (clip_fraction, step_fraction) in enumerate(ROUNDS):
        packed_network = pack_network(SYMBOL_LAYER_WIDTHS, quantise_network(network))
        symbol_model = SymbolModel(packed_network, context_weights)
        round_clip_count = max(round(clip_count * clip_fraction), 1)
        examples = collect_examples(songs, symbol_model, round_clip_count, (seed, round_index))
        context_weights = examples.context_weights
        inputs = examples.symbols[:, :QUANTISER_COLUMN]
        counts = count_binary_symbols(examples.symbols)
        round_step_count = int(step_count * step_fraction)
        bits = fit_network(network, inputs, counts, compute_code_length, round_step_count)
        click.echo(f"symbol model: {len(inputs)} examples, {bits:.4f} bits per index")
    arrays = {**quantise_network(network), "tables": context_weights.astype(np.int32)}
    save_weights(output_directory / SYMBOL_MODEL_FILE, arrays)

    network = create_network(POST_FILTER.layer_widths)
    inputs, targets = examples.post_filter_inputs, examples.post_filter_targets
    step_count //= POST_FILTER_STEP_DIVISOR
    loss = fit_network(network, inputs, targets, compute_post_filter_loss, step_count)
    click.echo(f"post-filter: {len(inputs)} examples, loss {loss:.4f}")
    save_weights(output_directory / POST_FILTER_FILE, quantise_network(network))


@click.command(help=__doc__)
@click.argument(
    "songs_directory",
    metavar="SONGS",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
)
@click.option("-o", "--output", required=True, type=click.Path(file_okay=False, path_type=Path))
@click.option("--clips", "clip_count", default=400, show_default=True)
@click.option("--steps", "step_count", default=60_000, show_default=True)
@click.option("--seed", default=0, show_default=True)
def main(songs_directory: Path, output: Path, clip_count: int, step_count: int, seed: int) -> None:
    prepare_output_directory(output)
    torch.manual_seed(seed)
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    songs = load_songs(songs_directory)
    with threadpool_limits(1):
        train_networks(songs, clip_count, step_count, seed, output)


if __name__ == "__main__":
    main()
