"""Quantisation and entropy coding of one layer: each row is searched, then encoded."""

from isscodec.coding.cascade import SeparationStage
from isscodec.coding.context import TileContext, compute_row_capacity
from isscodec.coding.index_coder import INITIAL_STATE
from isscodec.coding.perceptron import Network
from isscodec.coding.range_coder import RangeCoder
from isscodec.coding.subbands import TileGrid
from isscodec.coding.symbols import LayerCoder, Workspace, begin_row, encode_row, end_row
from isscodec.dsp.arrays import Float32Array
from isscodec.encoder.trellis import QuantiserTarget, Trellis, create_trellis, search_row
from isscodec.runtime.jit import no_alloc_kernel


@no_alloc_kernel
def _encode_stage(
    coder: RangeCoder,
    network: Network,
    workspace: Workspace,
    tiles: TileContext,
    grid: TileGrid,
    trellis: Trellis,
    target: QuantiserTarget,
) -> None:
    state = INITIAL_STATE
    for block in range(len(grid.split_depths)):
        for component in range(len(workspace.values)):
            row = begin_row(workspace, tiles, grid, block, component)
            search_row(trellis, network, workspace, tiles, grid, row, state, target)
            state = encode_row(coder, network, workspace, tiles, grid, row, state, trellis.indices)
            end_row(workspace, grid, row)


class LayerEncoder(LayerCoder):
    def encode_stage(
        self,
        stage: SeparationStage,
        grid: TileGrid,
        lower_layer_values: Float32Array,
        target: QuantiserTarget,
    ) -> Float32Array:
        """Quantise and encode `target`. Return what `LayerDecoder.decode_stage` will return."""
        trellis = create_trellis(compute_row_capacity(grid))
        return self.run_stage_kernel(
            _encode_stage, stage, grid, lower_layer_values, trellis, target
        )
