"""A vectorised dot product whose order of additions is the same on every processor."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from isscodec.coding.simd import INT32, get_data_pointers, select_lanes

# Part of the format: the number of partial sums, by the bit width of the elements.
FLOAT64_LANES = 8
FLOAT32_LANES = 32


def _define_dot(
    typing_context: Any, left: Any, left_start: Any, right: Any, right_start: Any, count: Any
) -> Any:
    """Return the dot product of two ranges of flat arrays. `count` is rounded up to whole vectors.

    Lane k sums the products k, k + lanes, and so on. The upper half of the lanes is then added to
    the lower half until one remains.
    """
    lane_count = FLOAT64_LANES if left.dtype == types.float64 else FLOAT32_LANES

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        pointers = get_data_pointers(context, builder, signature.args[0:3:2], arguments[0:3:2])
        vector_type = ir.VectorType(context.get_value_type(left.dtype), lane_count)
        sums = cgutils.alloca_once_value(builder, ir.Constant(vector_type, None))
        stop = arguments[4]
        with cgutils.for_range_slice(builder, stop.type(0), stop, stop.type(lane_count)) as loop:
            vectors = []
            for pointer, start in zip(pointers, arguments[1:4:2], strict=True):
                address = builder.gep(pointer, [builder.add(start, loop[0])])
                address = builder.bitcast(address, vector_type.as_pointer())
                vectors.append(builder.load(address, align=4))
            builder.store(builder.fadd(builder.load(sums), builder.fmul(*vectors)), sums)
        total, width = builder.load(sums), lane_count
        while width := width // 2:
            lower = select_lanes(builder, total, range(width))
            total = builder.fadd(lower, select_lanes(builder, total, range(width, 2 * width)))
        return builder.extract_element(total, INT32(0))

    return left.dtype(left, types.int64, right, types.int64, types.int64), generate


compute_dot: Any = intrinsic(_define_dot)
