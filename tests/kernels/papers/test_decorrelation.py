import numpy as np
import pytest
from numpy.testing import assert_allclose

from nullsteer.kernels.dsp.grid import Grid
from nullsteer.kernels.dsp.matrices import create_selections
from nullsteer.kernels.dsp.smoothing import smooth_bins
from nullsteer.kernels.papers.decorrelation import Decorrelation, update_decorrelation
from nullsteer.kernels.papers.envelopes import create_envelopes
from nullsteer.kernels.papers.long_term_spectrum import create_long_term_spectrum
from nullsteer.kernels.runtime.allocation import allocate_state
from nullsteer.kernels.runtime.schedule import compile_stage
from nullsteer.kernels.runtime.state import PackedState, aligned_copy, complex_zeros

WIDTH = 16
BETA = 0.9
GRID = Grid(WIDTH, bin_hz=250.0, hop_seconds=0.1)
both_updates = pytest.mark.parametrize("as_printed", [True, False], ids=["printed", "natural"])


def create_identity(size):
    return create_selections(range(size), size, WIDTH)


def run_frames(frames, step, as_printed=False, max_update_norm=0.9, pole=0.0, floor=0.0):
    size = frames.shape[1]
    state = allocate_state(
        Decorrelation,
        x=complex_zeros(size, WIDTH),
        w=create_identity(size),
        step=step,
        forgetting_factor=BETA,
        max_update_norm=max_update_norm,
        pole=pole,
        floor=floor,
        as_printed=as_printed,
        spectrum=create_long_term_spectrum(GRID, size),
        envelopes=create_envelopes(GRID, size),
        talkers=size,
        bins=WIDTH,
    )
    packed = PackedState(state)
    for state.x[:] in frames:
        compile_stage(update_decorrelation).ctypes(packed.address)
    return state


def get_diagonal(m):
    return np.diag(np.diag(m))


def apply_equations_17_and_18(frames, alpha, as_printed):
    """B for one bin."""
    b, phi = np.eye(frames.shape[1], dtype=complex), 0
    for count, x in enumerate(frames, 1):
        y = np.linalg.solve(b, x)
        phi = BETA * phi + (1 - BETA) * abs(y) ** 2
        g = np.outer(y / phi * (1 - BETA**count), y.conj())
        g, gram = g - get_diagonal(g), b.conj().T @ b
        b += alpha * (
            g @ b - get_diagonal(g @ b) @ np.linalg.inv(get_diagonal(gram)) @ gram
            if as_printed
            else b @ g - b @ get_diagonal(b @ g)
        )
    return b


@pytest.fixture
def create_mixture(complex_noise, noise):
    """A mixing with a unit diagonal, and frames of sources whose levels keep changing."""

    def create_mixture(size, count):
        mixing = np.where(np.eye(size)[:, :, None], 1, 0.25 / np.sqrt(size) * complex_noise(size, size, WIDTH))
        sources = complex_noise(count, size, WIDTH) * np.exp(noise(count // 50, size, 1)).repeat(50, axis=0)
        return mixing, np.einsum("mkf,nkf->nmf", mixing, sources)

    return create_mixture


@both_updates
@pytest.mark.parametrize("size", [2, 3, 8])
def test_update_decorrelation_follows_equations(create_mixture, size, as_printed):
    _, frames = create_mixture(size, 50)
    expected = np.array([apply_equations_17_and_18(frames[..., f], 0.002, as_printed) for f in range(WIDTH)])
    w = run_frames(frames, 0.002, as_printed).w
    assert_allclose(np.moveaxis(w, 2, 0), np.linalg.inv(expected), atol=1e-4)


@both_updates
@pytest.mark.parametrize("size", range(2, 9))
def test_update_decorrelation_converges_to_mixing(create_mixture, size, as_printed):
    mixing, frames = create_mixture(size, 3000)
    before, after = create_identity(size) - mixing, run_frames(frames, 0.0005, as_printed).b - mixing
    assert abs(after).mean() < 0.2 * abs(before).mean()


def test_update_decorrelation_pools_power_fractions_across_bins(complex_noise):
    frames = complex_noise(1, 3, WIDTH)
    powers = abs(frames[0]) ** 2
    fractions = aligned_copy(powers / powers.sum(axis=0))
    for fraction in fractions:
        smooth_bins(fraction, 0.8, fraction)
    assert_allclose(run_frames(frames, 0.01, pole=0.8).phi, fractions * powers.sum(axis=0), rtol=1e-4)


def test_update_decorrelation_ignores_noise_below_floor(create_mixture, complex_noise):
    _, speech = create_mixture(2, 500)
    with_pause = np.vstack([speech, 0.003 * complex_noise(100, 2, WIDTH)])
    changes = [run_frames(with_pause, 0.01, floor=k).b - run_frames(speech, 0.01, floor=k).b for k in (0, 0.01)]
    assert abs(changes[1]).mean() < 0.1 * abs(changes[0]).mean()


@both_updates
def test_update_decorrelation_limits_update_norm(complex_noise, as_printed):
    update = run_frames(complex_noise(1, 4, WIDTH), 1.0, as_printed, max_update_norm=0.2).b - create_identity(4)
    assert_allclose(np.linalg.norm(update, axis=(0, 1)), 0.2, rtol=1e-4)


@pytest.mark.parametrize("level", [1e-7, 1e9])
def test_update_decorrelation_is_invariant_to_level(create_mixture, level):
    _, frames = create_mixture(3, 200)
    assert_allclose(*(run_frames(k * frames, 0.01, pole=0.5, floor=0.01).w for k in (level, 1)), atol=1e-4)


def test_update_decorrelation_ignores_silence(create_mixture):
    _, frames = create_mixture(3, 200)
    assert_allclose(
        run_frames(np.pad(frames, [(0, 2000), (0, 0), (0, 0)]), 0.01).w, run_frames(frames, 0.01).w, atol=1e-3
    )
