"""A weighted least-squares beamformer for one slot, from its current estimate s and the rest r = microphone − s.

    A = Σ a·x·xᴴ,   b = Σ c·x·s*,   w = A⁻¹·b,   y = wᴴ·x

Distortionless: a = 1/|s|² and c = 1/|r|², and w is scaled to the reference microphone. That is a weighted minimum-power
beamformer, as in independent vector extraction. Otherwise a = c = 1/|s|² + 1/|r|², a regression that also works with
more talkers than microphones. Neither has a permutation or a scale to solve.

The statistics of one sweep of lanes are (mics² + 2·mics, LANES): A as in dsp/hermitian.py, then b as a vector.
"""

from typing import Any, NamedTuple

from nullsteer.kernels.dsp.hermitian import get_element, set_element
from nullsteer.kernels.runtime.compile import formula, helper, kernel
from nullsteer.kernels.runtime.lanes import LANES, abs_squared, conj, lane_index, lanes, make_complex
from nullsteer.kernels.runtime.state import Complex1, Complex2, Complex3, Real1, Real2, Real3, aligned_zeros

VARIANCE_FLOOR = 2e-3  # of the microphone's power in the same bin and frame
LEVEL_FLOOR = 3e-4  # of the bin's mean power
DIAGONAL_LOADING = 1e-5  # of the diagonal's mean
GLOBAL_WEIGHT = 1e-3  # of every block, however distant


def count_planes(mic_count: int) -> int:
    return mic_count * (mic_count + 2)


@helper
def compute_weights(microphone: Complex1, estimate: Complex1, level: Real1, scratch: Real2, weights: Real2) -> None:
    """Compute 1/|s|² and 1/|r|² of one frame, with the powers averaged over three bins.

    `level` is each bin's mean power at the microphone. `scratch` is (2, bins + 2·LANES), and starts as zeros.
    """
    for f in lanes(len(level)):
        floor, shifted = VARIANCE_FLOOR * abs_squared(microphone[f]), lane_index(f.start + LANES)
        scratch[0, shifted] = abs_squared(estimate[f]) + floor
        scratch[1, shifted] = abs_squared(microphone[f] - estimate[f]) + floor
    for row in range(2):
        for f in lanes(len(level)):
            pooled = 0.0
            for offset in range(LANES - 1, LANES + 2):
                pooled += scratch[row, lane_index(f.start + offset)]
            weights[row, f] = 3 / (pooled + 3 * LEVEL_FLOOR * level[f] + 3e-30)


@formula
def add_covariance(x: Complex2, f: Any, weight: Any, planes: Real2, out: Any) -> None:
    """planes[:mics², out] += weight·x·xᴴ"""
    size = len(x)
    for i in range(size):
        weighted = weight * x[i, f]
        planes[i * size + i, out] += weight * abs_squared(x[i, f])
        for j in range(i + 1, size):
            product = weighted * conj(x[j, f])
            planes[i * size + j, out] += product.real
            planes[j * size + i, out] += product.imag


@formula
def add_correlation(x: Complex2, f: Any, weighted_estimate: Any, planes: Real2, out: Any) -> None:
    """planes[mics²:, out] += x·weighted_estimate*"""
    size = len(x)
    for i in range(size):
        product = x[i, f] * conj(weighted_estimate)
        planes[size * size + i, out] += product.real
        planes[size * size + size + i, out] += product.imag


@helper
def solve_filter(statistics: Real2, reference_mic: int, distortionless: bool, w: Real2) -> None:
    """Fill the vector `w`, (2·mics, LANES), by LDLᴴ elimination, which overwrites A."""
    size, f, a = len(w) // 2, lane_index(0), statistics
    b, trace = statistics[size * size :], 0.0
    for i in range(size):
        trace += a[i * size + i, f]
        set_element(w, i, get_element(b, i))
    loading = trace * (DIAGONAL_LOADING / size) + 1e-6
    for i in range(size):
        inverse = 1 / (max(a[i * size + i, f], 0) + loading)
        a[i * size + i, f] = inverse
        for j in range(i + 1, size):
            entry = make_complex(a[i * size + j, f], a[j * size + i, f])
            factor = conj(entry) * inverse
            a[j * size + j, f] -= abs_squared(entry) * inverse
            set_element(w, j, get_element(w, j) - factor * get_element(w, i))
            for k in range(j + 1, size):
                change = factor * make_complex(a[i * size + k, f], a[k * size + i, f])
                a[j * size + k, f] -= change.real
                a[k * size + j, f] -= change.imag
    response = 1e-9
    for i in range(size - 1, -1, -1):
        value = get_element(w, i)
        response += abs_squared(value) * a[i * size + i, f]
        for j in range(i + 1, size):
            value -= make_complex(a[i * size + j, f], a[j * size + i, f]) * get_element(w, j)
        set_element(w, i, value * a[i * size + i, f])
    if distortionless:
        scale = conj(get_element(b, reference_mic)) / response
        for i in range(size):
            set_element(w, i, scale * get_element(w, i))


class Beamformer(NamedTuple):
    """For a whole window. Each block's statistics are those of all blocks, weighted by decay^distance."""

    block_frames: int  # that share one filter
    decay: float
    distortionless: int
    frame_weights: Real1  # (frames,) on both statistics
    levels: Real2  # (mics, bins) mean powers
    scratch: Real2
    weights: Real3  # (frames, 2, bins)
    sums: Real3  # (blocks, planes, LANES)
    smoothed: Real3
    w: Real2


def create_beamformer(
    frame_weights: Real1,
    levels: Real2,
    block_frames: int,
    decay: float,
    distortionless: bool,
    allocate: Any = aligned_zeros,
) -> Beamformer:
    frame_count, (mic_count, width) = len(frame_weights), levels.shape
    block_count, plane_count = -(-frame_count // block_frames), count_planes(mic_count)
    return Beamformer(
        block_frames=block_frames,
        decay=decay,
        distortionless=distortionless,
        frame_weights=frame_weights,
        levels=levels,
        scratch=aligned_zeros(2, width + 2 * LANES),
        weights=allocate(frame_count, 2, width),
        sums=aligned_zeros(block_count, plane_count, LANES),
        smoothed=aligned_zeros(block_count, plane_count, LANES),
        w=aligned_zeros(2 * mic_count, LANES),
    )


@helper
def _smooth_blocks(state: Beamformer) -> None:
    sums, smoothed, f = state.sums, state.smoothed, lane_index(0)
    for plane in range(sums.shape[1]):
        earlier = later = overall = 0.0
        for block in range(len(sums)):
            earlier, overall = state.decay * earlier + sums[block, plane, f], overall + sums[block, plane, f]
            smoothed[block, plane, f] = earlier
        for block in range(len(sums) - 1, -1, -1):
            smoothed[block, plane, f] += later + GLOBAL_WEIGHT * overall
            later = state.decay * later + state.decay * sums[block, plane, f]


@kernel
def apply_beamformer(state: Beamformer, x: Complex3, reference_mic: int, slot: int, estimates: Complex3) -> None:
    """Replace `estimates[:, slot]`, of (frames, slots, bins), by the beamformer's output."""
    (frame_count, mic_count, width) = x.shape
    level = state.levels[reference_mic]
    weights = state.weights
    out = lane_index(0)
    for frame in range(frame_count):
        compute_weights(x[frame, reference_mic], estimates[frame, slot], level, state.scratch, weights[frame])
    for f in lanes(width):
        state.sums.reshape(-1)[:] = 0
        for block in range(len(state.sums)):
            for frame in range(block * state.block_frames, min((block + 1) * state.block_frames, frame_count)):
                a = state.frame_weights[frame] * weights[frame, 0, f]
                c = state.frame_weights[frame] * weights[frame, 1, f]
                if not state.distortionless:
                    a = c = a + c
                add_covariance(x[frame], f, a, state.sums[block], out)
                add_correlation(x[frame], f, c * estimates[frame, slot, f], state.sums[block], out)
        _smooth_blocks(state)
        for block in range(len(state.sums)):
            solve_filter(state.smoothed[block], reference_mic, state.distortionless != 0, state.w)
            for frame in range(block * state.block_frames, min((block + 1) * state.block_frames, frame_count)):
                y = 0j
                for mic in range(mic_count):
                    y += conj(get_element(state.w, mic)) * x[frame, mic, f]
                estimates[frame, slot, f] = y
