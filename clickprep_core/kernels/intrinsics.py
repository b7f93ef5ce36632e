"""Machine operations that Numba lacks, for kernels to call. They are the same on every processor.

Offsets are in bytes, into any contiguous array, and need no alignment. Every integer is an int64,
because Numba turns a mix of signed and unsigned into floats. With NUMBA_BOUNDSCHECK=1 the loads and
stores are checked like any other array access.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_I8, _I32, _I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_BYTES = _I8.as_pointer()
_VECTOR = ir.VectorType(_I8, 64)


def _pointer(context: Any, builder: Any, kind: Any, array: Any, offset: Any, size: Any) -> Any:
    view = context.make_array(kind)(context, builder, array)
    if numba.config.BOUNDSCHECK and size is not None:
        total = builder.mul(view.nitems, view.itemsize)
        before = builder.icmp_signed("<", builder.or_(offset, size), _I64(0))
        beyond = builder.icmp_signed(">", builder.add(offset, size), total)
        with builder.if_then(builder.or_(before, beyond), likely=False):
            context.call_conv.return_user_exc(builder, IndexError, ("access outside an array",))
    return builder.gep(builder.bitcast(view.data, _BYTES), [offset])


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _load(bits: int) -> Any:
    def define(typing: Any, array: Any, offset: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            at = _pointer(context, builder, array, values[0], values[1], _I64(bits // 8))
            value = builder.load(builder.bitcast(at, ir.IntType(bits).as_pointer()), align=1)
            return builder.zext(value, _I64)

        return types.int64(array, types.int64), build

    return intrinsic(define)


def _store(bits: int) -> Any:
    def define(typing: Any, array: Any, offset: Any, value: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
            at = _pointer(context, builder, array, values[0], values[1], _I64(bits // 8))
            kind = ir.IntType(bits)
            builder.store(builder.trunc(values[2], kind), builder.bitcast(at, kind.as_pointer()), align=1)

        return types.void(array, types.int64, types.int64), build

    return intrinsic(define)


def _unary(instruction: str, *flags: bool) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return getattr(builder, instruction)(*values, *map(ir.IntType(1), flags))

    return intrinsic(lambda typing, value: (types.int64(types.int64), build))


def _binary(instruction: str) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return getattr(builder, instruction)(*values)

    return intrinsic(lambda typing, left, right: (types.int64(types.int64, types.int64), build))


def _compare(operator: str) -> Any:
    def define(typing: Any, array: Any, offset: Any, byte: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            at = _pointer(context, builder, array, values[0], values[1], _I64(64))
            data = builder.load(builder.bitcast(at, _VECTOR.as_pointer()), align=1)
            first = builder.insert_element(_VECTOR(ir.Undefined), builder.trunc(values[2], _I8), _I32(0))
            spread = builder.shuffle_vector(first, first, ir.VectorType(_I32, 64)(None))
            return builder.bitcast(builder.icmp_signed(operator, data, spread), _I64)

        return types.int64(array, types.int64, types.int64), build

    return intrinsic(define)


def _choose(typing: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        chosen = builder.select(*values)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return types.int64(types.boolean, types.int64, types.int64), build


def _prefetch(typing: Any, array: Any, offset: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        at = _pointer(context, builder, array, values[0], values[1], None)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), at, _I32(0), _I32(3), _I32(1))

    return types.void(array, types.int64), build


def _copy_bytes(typing: Any, target: Any, to: Any, source: Any, start: Any, size: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        into = _pointer(context, builder, target, values[0], values[1], values[4])
        out_of = _pointer(context, builder, source, values[2], values[3], values[4])
        cgutils.raw_memcpy(builder, into, out_of, values[4], 1)

    return types.void(target, types.int64, source, types.int64, types.int64), build


def _view(item: str) -> Any:
    kind = types.Array(getattr(types, item), 1, "C")

    def define(typing: Any, address: Any, length: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            array, size = context.make_array(kind)(context, builder), _I64(kind.dtype.bitwidth // 8)
            data = builder.inttoptr(values[0], array.data.type)
            context.populate_array(
                array, data=data, shape=[values[1]], strides=[size], itemsize=size, meminfo=None
            )
            return array._getvalue()

        return kind(types.int64, types.int64), build

    return intrinsic(define)


def _strtod(typing: Any, array: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        at = _pointer(context, builder, array, values[0], _I64(0), None)
        return _call(builder, "strtod", ir.DoubleType(), at, _BYTES(None))

    return types.float64(array), build


# (array, offset), extended with zeros
load8: Callable[[Any, Any], int] = _load(8)
load32: Callable[[Any, Any], int] = _load(32)
load64: Callable[[Any, Any], int] = _load(64)

# (array, offset, value), of which the low bits are kept
store8: Callable[[Any, Any, Any], None] = _store(8)
store16: Callable[[Any, Any, Any], None] = _store(16)
store32: Callable[[Any, Any, Any], None] = _store(32)
store64: Callable[[Any, Any, Any], None] = _store(64)

# (address, length) gives an array over memory that the caller keeps alive.
bytes_at: Callable[[int, int], Any] = _view("uint8")
words_at: Callable[[int, int], Any] = _view("int64")

# (array, offset, byte) gives one bit for each of 64 bytes. Bytes are signed: 0x80 and up are "below".
bytes_equal: Callable[[Any, Any, Any], int] = _compare("==")
bytes_below: Callable[[Any, Any, Any], int] = _compare("<")

shift_right: Callable[[Any, Any], int] = _binary("lshr")  # fills with zeros
wrapping_product: Callable[[Any, Any], int] = _binary("mul")
wrapping_sum: Callable[[Any, Any], int] = _binary("add")
trailing_zeros: Callable[[Any], int] = _unary("cttz", False)  # 64 for 0
leading_zeros: Callable[[Any], int] = _unary("ctlz", False)
count_ones: Callable[[Any], int] = _unary("ctpop")
swap_bytes: Callable[[Any], int] = _unary("bswap")

choose: Callable[[bool, int, int], int] = intrinsic(_choose)  # a conditional that is never a branch
prefetch: Callable[[Any, Any], None] = intrinsic(_prefetch)
copy_bytes: Callable[[Any, Any, Any, Any, Any], None] = intrinsic(_copy_bytes)  # target, at, source, at, size
strtod: Callable[[Any], float] = intrinsic(_strtod)  # the C library's, on NUL-terminated text
