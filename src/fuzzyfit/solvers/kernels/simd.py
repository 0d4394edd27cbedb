"""Numba intrinsics for SIMD vectors of float64.

LLVM vectorises only innermost loops, and leaves short ones scalar. The matrix products in `tiles`
need their accumulators in registers across an outer loop, so they use explicit vectors.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, codegen, config, types
from numba.extending import intrinsic, models, register_model

# The same CPU features that Numba targets: cached kernels and their callers must agree on padding.
_CPU_FEATURES = (
    codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
)
SIMD_WIDTH = 8 if "+avx512f" in _CPU_FEATURES else 4
_INT32 = ir.IntType(32)
_LLVM_VECTOR = ir.VectorType(ir.DoubleType(), SIMD_WIDTH)
_SHUFFLE_MASK = ir.VectorType(_INT32, SIMD_WIDTH)
_FMA_FLAGS = ("contract",)


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__("fuzzyfit.simd_vector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, model_manager: Any, numba_type: Any) -> None:
        super().__init__(model_manager, numba_type, _LLVM_VECTOR)


def _get_vector_pointer(
    context: Any, builder: Any, tile_type: Any, tile: Any, column: Any, row: Any
) -> Any:
    array = context.make_array(tile_type)(context, builder, tile)
    pointer = cgutils.get_item_pointer(context, builder, tile_type, array, [column, row])
    return builder.bitcast(pointer, _LLVM_VECTOR.as_pointer())


@intrinsic
def load_vector(typing_context: Any, tile: Any, column: Any, row: Any) -> Any:
    """Return `tile[column, row : row + SIMD_WIDTH]`, which must be in bounds."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_get_vector_pointer(context, builder, tile, *args), align=8)

    return _VectorType()(tile, types.intp, types.intp), generate_code


@intrinsic
def store_vector(typing_context: Any, tile: Any, column: Any, row: Any, vector: Any) -> Any:
    """Write `vector` to `tile[column, row : row + SIMD_WIDTH]`, which must be in bounds."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[3], _get_vector_pointer(context, builder, tile, *args[:3]), align=8)

    return types.void(tile, types.intp, types.intp, vector), generate_code


@intrinsic
def add_four_columns(
    typing_context: Any, totals: Any, index: Any, tile: Any, column: Any, row: Any
) -> Any:
    """Add `tile[column : column + 4, row]` to `totals[index, column : column + 4]`."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        totals_array = context.make_array(totals)(context, builder, args[0])
        tile_array = context.make_array(tile)(context, builder, args[2])
        vector_type = ir.VectorType(ir.DoubleType(), 4)
        vector = vector_type(None)
        for lane in range(4):
            indices = [builder.add(args[3], args[3].type(lane)), args[4]]
            source = cgutils.get_item_pointer(context, builder, tile, tile_array, indices)
            vector = builder.insert_element(vector, builder.load(source), _INT32(lane))
        first = cgutils.get_item_pointer(context, builder, totals, totals_array, [args[1], args[3]])
        pointer = builder.bitcast(first, vector_type.as_pointer())
        builder.store(builder.fadd(builder.load(pointer, align=8), vector), pointer, align=8)

    return types.void(totals, types.intp, tile, types.intp, types.intp), generate_code


@intrinsic
def broadcast(typing_context: Any, value: Any) -> Any:
    """Return a vector with `value` in every lane."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = builder.insert_element(_LLVM_VECTOR(None), args[0], _INT32(0))
        return builder.shuffle_vector(vector, vector, _SHUFFLE_MASK(None))

    return _VectorType()(types.float64), generate_code


@intrinsic
def multiply_add(typing_context: Any, accumulator: Any, left: Any, right: Any) -> Any:
    """Return `accumulator + left * right`, fused if the CPU supports it."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        product = builder.fmul(args[1], args[2], flags=_FMA_FLAGS)
        return builder.fadd(args[0], product, flags=_FMA_FLAGS)

    return accumulator(accumulator, left, right), generate_code


@intrinsic
def sum_lanes(typing_context: Any, vector: Any) -> Any:
    """Return the horizontal sum of `vector`, by a butterfly reduction."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        total = args[0]
        stride = SIMD_WIDTH // 2
        while stride > 0:
            mask = _SHUFFLE_MASK([lane ^ stride for lane in range(SIMD_WIDTH)])
            total = builder.fadd(total, builder.shuffle_vector(total, total, mask))
            stride //= 2
        return builder.extract_element(total, _INT32(0))

    return types.float64(vector), generate_code
