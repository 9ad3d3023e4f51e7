"""LLVM IR helpers for the explicitly vectorised loops: the perceptron and the Viterbi update.

LLVM splits each vector to fit the SIMD registers of the target processor.
"""

from collections.abc import Iterable
from typing import Any

from llvmlite import ir

INT32 = ir.IntType(32)


def build_constant_vector(values: Iterable[int]) -> ir.Constant:
    """Return a vector of 32-bit integers with one lane for each of `values`."""
    lanes = [int(value) for value in values]
    return ir.Constant(ir.VectorType(INT32, len(lanes)), lanes)


def select_lanes(builder: ir.IRBuilder, vector: ir.Value, lanes: Iterable[int]) -> ir.Value:
    return builder.shuffle_vector(vector, vector, build_constant_vector(lanes))


def broadcast_scalar(builder: ir.IRBuilder, value: ir.Value, lane_count: int) -> ir.Value:
    zeros = ir.Constant(ir.VectorType(value.type, lane_count), None)
    return select_lanes(builder, builder.insert_element(zeros, value, INT32(0)), [0] * lane_count)


def get_vector_pointer(
    builder: ir.IRBuilder, base: ir.Value, index: int, lane_count: int
) -> ir.Value:
    """Return a pointer to the vector of `lane_count` elements at `base[index * lane_count]`."""
    address = builder.gep(base, [INT32(index * lane_count)])
    return builder.bitcast(address, ir.VectorType(base.type.pointee, lane_count).as_pointer())


def get_data_pointers(
    context: Any, builder: ir.IRBuilder, array_types: Any, arrays: Any
) -> list[ir.Value]:
    """Return a pointer to the first element of each of an intrinsic's array arguments."""
    return [
        context.make_array(array_type)(context, builder, array).data
        for array_type, array in zip(array_types, arrays, strict=True)
    ]
