"""The kernels that nearly every recording needs, so that a first run can compile them on two cores."""

from functools import cache
from typing import Any

from nullsteer.kernels.dsp import spectrogram
from nullsteer.kernels.input import calibration, corruption, hum, validity
from nullsteer.kernels.network.offline import run_network
from nullsteer.kernels.network.voice import embed_chunk
from nullsteer.kernels.runtime import health, schedule
from nullsteer.kernels.runtime.parallel import compile_all
from nullsteer.kernels.spatial.beamformer import apply_beamformer
from nullsteer.kernels.spatial.delay import estimate_delay
from nullsteer.kernels.spatial.mixture import accumulate_statistics
from nullsteer.kernels.spatial.signature import add_directions

# Neighbours share helpers, which each process compiles once.
STAGES: list[Any] = [
    corruption.drop_corrupt_samples,
    validity.check_microphones,
    hum.remove_hum,
    health.check_health,
]
KERNELS: list[Any] = [
    schedule.process_audio,
    calibration.observe_spectrogram,
    spectrogram.compute_stft,
    spectrogram.add_inverse_stft,
    estimate_delay,
    add_directions,
    accumulate_statistics,
    apply_beamformer,
    run_network,
    embed_chunk,
]


@cache
def compile_kernels() -> None:
    compile_all(STAGES, KERNELS)
