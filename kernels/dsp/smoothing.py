"""Zero-phase one-pole smoothing across bins."""

from typing import Any

from numba import types
from numba.extending import intrinsic

from nullsteer.kernels.runtime.compile import kernel
from nullsteer.kernels.runtime.lanes import FASTMATH_FLAGS, FLOAT_VECTOR, LANES, REAL, emit_shuffle, lane_index, lanes
from nullsteer.kernels.runtime.state import Real1


def _create_scan(step: int) -> Any:
    """y[i] = x[i] + pole·y[i − step] across the lanes, by doubling. Returns y and its last lane, broadcast."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def multiply_add(a: Any, b: Any, c: Any) -> Any:
            return builder.fadd(c, builder.fmul(a, b, flags=FASTMATH_FLAGS), flags=FASTMATH_FLAGS)

        (y, gain, carry), zero = arguments, FLOAT_VECTOR(None)
        powers = builder.fmul(gain, FLOAT_VECTOR([float(i == 0) for i in range(LANES)][::step]))  # of the pole
        for distance in step, 2 * step, 4 * step, 8 * step:
            order = [i - distance if 0 <= i - distance < LANES else LANES for i in range(LANES)]
            y, powers = (multiply_add(gain, emit_shuffle(builder, x, zero, order), x) for x in (y, powers))
            gain = builder.fmul(gain, gain)
        y = multiply_add(powers, carry, y)
        last = emit_shuffle(builder, y, y, [LANES - 1 if step > 0 else 0] * LANES)
        return context.make_tuple(builder, signature.return_type, [y, last])

    return intrinsic(lambda typing, x, pole, carry: (types.UniTuple(REAL, 2)(REAL, REAL, REAL), emit_ir))


_scan_up = _create_scan(1)
_scan_down = _create_scan(-1)


@kernel
def smooth_bins(x: Real1, pole: float, y: Real1) -> None:
    """Smooth `x` into `y`, which may be `x`. Both ends are extended by their values."""
    carry = x[0]
    for f in lanes(len(y)):
        y[f], carry = _scan_up((1 - pole) * x[f], pole, carry)
    carry = y[-1]
    for start in range(len(y) - LANES, -1, -LANES):
        f = lane_index(start)
        y[f], carry = _scan_down((1 - pole) * y[f], pole, carry)
