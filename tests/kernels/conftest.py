import numba
import numpy as np
import pytest
from hypothesis import settings

from nullsteer.kernels.runtime.compile import COMPILE_OPTIONS
from nullsteer.kernels.runtime.schedule import COUNTER_COUNT, SAMPLE_COUNT, compile_stage
from nullsteer.kernels.runtime.state import PackedState, aligned_copy, create_counters

settings.register_profile("kernels", deadline=None, derandomize=True, max_examples=30, database=None)
settings.load_profile("kernels")


@pytest.fixture
def noise():
    """Seeded float32 noise of any shape."""
    rng = np.random.default_rng(0)
    return lambda *shape: aligned_copy(rng.standard_normal(shape))


@pytest.fixture
def complex_noise(noise):
    return lambda *shape: aligned_copy(noise(*shape) + 1j * noise(*shape))


@pytest.fixture
def levels(noise):
    """Positive values around one."""
    return lambda *shape: aligned_copy(np.exp(0.5 * noise(*shape)))


@pytest.fixture
def clock():
    return create_counters(COUNTER_COUNT)


@pytest.fixture(scope="session")
def compiled():
    """Compiles a test's own function as a kernel, without the cache."""
    return numba.njit(**COMPILE_OPTIONS)


@pytest.fixture(scope="session")
def run_stage():
    """Runs a stage as the scheduler does, through its address."""

    def run_stages(step, state):
        packed = PackedState(state)
        compile_stage(step).ctypes(packed.address)

    return run_stages


@pytest.fixture
def run_blocks(clock):
    """Runs stages on each block of `audio`, (channels, samples), in `buffer`. Returns what they leave there."""

    def run_stages(buffer, audio, *stages):
        compiled_stages = [(compile_stage(step).ctypes, PackedState(state)) for step, state in stages]
        blocks = []
        for block in np.split(audio, audio.shape[1] // buffer.shape[1], axis=1):
            buffer[:] = block
            clock[SAMPLE_COUNT] += buffer.shape[1]
            for function, packed in compiled_stages:
                function(packed.address)
            blocks.append(buffer.copy())
        return np.hstack(blocks)

    return run_stages
