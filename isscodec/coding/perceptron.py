"""Multilayer perceptrons in exact fixed-point arithmetic, for use inside kernels.

Inputs and activations are Q8 in 16 bits, weights Q10 in 16 bits, and accumulators 32 bits. Two
inputs are packed in each int32, the operand layout of the x86 multiply-add instruction `pmaddwd`.
numba's loop vectoriser does not emit that instruction, so the layers are generated as LLVM IR.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count, pairwise
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import NativeValue, intrinsic, models, register_model, typeof_impl, unbox

from isscodec.coding.simd import (
    INT32,
    broadcast_scalar,
    build_constant_vector,
    get_data_pointers,
    get_vector_pointer,
    select_lanes,
)
from isscodec.dsp.arrays import Int32Array
from isscodec.runtime.jit import Int, Real, inline_kernel

Q8_ONE = 256  # 1.0 as an input, activation or output
WEIGHT_FRACTION_BITS = 10
MAX_ACTIVATION = 32767
FLOAT32_ONE_BITS = 127 << 23  # the bit pattern of float32 1.0
LANE_COUNT = 16  # accumulators per vector; every layer's width is a multiple of this
VECTOR_BYTES = 4 * LANE_COUNT  # one cache line
_INT16 = ir.IntType(16)


@dataclass(frozen=True)
class Topology:
    """The input count, then each layer's unit count. Kernels are compiled once per topology."""

    layer_widths: tuple[int, ...]


class _TopologyType(types.Opaque):
    """The numba type of a `Topology`. It makes `layer_widths` a compile-time constant."""

    def __init__(self, layer_widths: tuple[int, ...]) -> None:
        self.layer_widths = layer_widths
        super().__init__(f"Topology{layer_widths}")


register_model(_TopologyType)(models.OpaqueModel)
typeof_impl.register(Topology)(lambda topology, _: _TopologyType(topology.layer_widths))
unbox(_TopologyType)(lambda _type, _object, unboxer: NativeValue(unboxer.context.get_dummy_value()))


class Network(NamedTuple):
    topology: Topology
    parameters: Int32Array  # per layer: the biases, then the weights of each pair of inputs


def pack_network(layer_widths: Sequence[int], arrays: Mapping[str, np.ndarray]) -> Network:
    """Arrange a perceptron's parameters in the order in which `evaluate_network` reads them.

    For layer i, `arrays` holds the int16 `weights{i}` (inputs, units) and the int32 `biases{i}`.
    """
    if layer_widths[0] % 2 or any(width % LANE_COUNT for width in layer_widths[1:]):
        raise ValueError(
            f"layer_widths={layer_widths} must be an even input count,"
            f" then multiples of {LANE_COUNT}"
        )
    sections = []
    for index, (input_count, unit_count) in enumerate(pairwise(layer_widths)):
        pairs = arrays[f"weights{index}"].reshape(input_count // 2, 2, unit_count).swapaxes(1, 2)
        sections += [arrays[f"biases{index}"], np.ascontiguousarray(pairs).view(np.int32).ravel()]
    parameters = np.concatenate(sections)
    padded = np.zeros(len(parameters) + LANE_COUNT, np.int32)
    aligned = padded[-padded.ctypes.data % VECTOR_BYTES // padded.itemsize :][: len(parameters)]
    aligned[:] = parameters
    return Network(Topology(tuple(layer_widths)), aligned)


def _emit_multiply_add(
    builder: ir.IRBuilder, cpu_features: str, weights: ir.Value, inputs: ir.Value
) -> ir.Value:
    """Emit, per 32-bit lane, the product of the low halves plus the product of the high halves."""
    operands = (weights, inputs)
    for cpu_feature, instruction, lane_count in (
        ("+avx512bw", "avx512.pmaddw.d.512", 16),
        ("+avx2", "avx2.pmadd.wd", 8),
    ):
        if cpu_feature in cpu_features:
            operand_type = ir.VectorType(_INT16, 2 * lane_count)
            function_type = ir.FunctionType(ir.VectorType(INT32, lane_count), [operand_type] * 2)
            pmaddwd = builder.module.declare_intrinsic(
                f"llvm.x86.{instruction}", fnty=function_type
            )
            products = []
            for start in range(0, LANE_COUNT, lane_count):
                lanes = range(start, start + lane_count)
                slices = [select_lanes(builder, operand, lanes) for operand in operands]
                arguments = [builder.bitcast(operand, operand_type) for operand in slices]
                products.append(builder.call(pmaddwd, arguments))
            all_lanes = build_constant_vector(range(LANE_COUNT))
            return builder.shuffle_vector(products[0], products[-1], all_lanes)
    shift = build_constant_vector([16] * LANE_COUNT)
    low_halves = [builder.ashr(builder.shl(operand, shift), shift) for operand in operands]
    high_halves = [builder.ashr(operand, shift) for operand in operands]
    return builder.add(builder.mul(*low_halves), builder.mul(*high_halves))


def _emit_activation(builder: ir.IRBuilder, sums: ir.Value) -> list[ir.Value]:
    """Emit a ReLU saturating at MAX_ACTIVATION. Return each packed pair of results, broadcast."""
    for comparison, bound in (("<", 0), (">", MAX_ACTIVATION)):
        limit = build_constant_vector([bound] * LANE_COUNT)
        sums = builder.select(builder.icmp_signed(comparison, sums, limit), limit, sums)
    activations = builder.trunc(sums, ir.VectorType(_INT16, LANE_COUNT))
    pairs = builder.bitcast(activations, ir.VectorType(INT32, LANE_COUNT // 2))
    return [select_lanes(builder, pairs, [i] * LANE_COUNT) for i in range(LANE_COUNT // 2)]


def _emit_network(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
    """Emit the fully unrolled forward pass for the topology in `signature`."""
    input_count, *unit_counts = signature.args[0].layer_widths
    parameters, inputs, outputs = get_data_pointers(
        context, builder, signature.args[1:], arguments[1:]
    )
    cpu_features = context.codegen().magic_tuple()[2]
    shift = build_constant_vector([WEIGHT_FRACTION_BITS] * LANE_COUNT)
    parameter_vectors = (
        builder.load(get_vector_pointer(builder, parameters, i, LANE_COUNT), align=4)
        for i in count()
    )
    pairs = (
        broadcast_scalar(builder, builder.load(builder.gep(inputs, [INT32(i)])), LANE_COUNT)
        for i in range(input_count // 2)
    )
    for unit_count in unit_counts:
        accumulators = [next(parameter_vectors) for _ in range(unit_count // LANE_COUNT)]
        for pair in pairs:
            for i, sums in enumerate(accumulators):
                products = _emit_multiply_add(builder, cpu_features, next(parameter_vectors), pair)
                accumulators[i] = builder.add(sums, products)
        results = [builder.ashr(sums, shift) for sums in accumulators]
        pairs = (pair for sums in results for pair in _emit_activation(builder, sums))
    for i, sums in enumerate(results):
        builder.store(sums, get_vector_pointer(builder, outputs, i, LANE_COUNT), align=4)


def _type_network(_context: Any, topology: Any, parameters: Any, inputs: Any, outputs: Any) -> Any:
    return types.void(topology, parameters, inputs, outputs), _emit_network


evaluate_network: Any = intrinsic(_type_network)
"""`evaluate_network(topology, parameters, inputs, outputs)` maps packed inputs to Q8 outputs."""


@inline_kernel
def pack_inputs(low: Int, high: Int) -> np.int32:
    """Pack two 16-bit inputs into the halves of one int32."""
    return np.int32((low & 0xFFFF) | (high << 16))


@inline_kernel
def compand_positive(value: Real) -> np.int32:
    """Return about `log2(value) / 4` in Q8. A float's bit pattern is a piecewise linear log2."""
    return np.int32((np.float32(value).view(np.int32) - FLOAT32_ONE_BITS) >> 17)


@inline_kernel
def compand_signed(value: Real) -> np.int32:
    """Return about `sign(value) * log2(1 + |value|) / 2` in Q8."""
    bit_pattern = np.float32(np.float32(1) + np.abs(value)).view(np.int32)
    magnitude = np.int32((bit_pattern - FLOAT32_ONE_BITS) >> 16)
    return np.int32(-magnitude if value < 0 else magnitude)
