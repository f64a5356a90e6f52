"""Each slot of a window without its late reverberation."""

import numpy as np

from nullsteer.kernels.dsp import fft, spectrogram
from nullsteer.kernels.dsp.stft import hann_window
from nullsteer.kernels.runtime.state import aligned_copy, aligned_zeros
from nullsteer.kernels.spatial import dereverberation
from nullsteer.offline.refinement import Estimate, Refiner
from nullsteer.offline.spectra import SAMPLE_RATE, get_power

FRAME_LENGTH = 1024  # samples at 16 kHz
FRAME_HOP = 256
WINDOW_GAIN = 1.5  # the sum of the overlapping Hann windows' squares
PRIOR_FRAMES = 0.2
COARSE_FRAME_STEP = 3  # of the first iteration, which only finds the weights of the second
COARSE_LEVEL_SCALE = 10.0
LATE_LEVEL_SCALE = 600.0  # times the squared fraction of late power: a high floor would colour a dry room's speech


def remove_reverberation(refiner: Refiner, estimate: Estimate) -> Estimate:
    (mic_count, length), signals = refiner.mixture.shape, estimate.signals.copy()
    window, first_sample = aligned_copy(hann_window(FRAME_LENGTH)), FRAME_HOP - FRAME_LENGTH
    frames, statistics = aligned_zeros(mic_count, FRAME_LENGTH), dereverberation.create_statistics(1)[0]
    row_count = (length - first_sample) // FRAME_HOP + 1 + dereverberation.count_history_frames(mic_count)
    state = dereverberation.create_predictor(
        row_count, mic_count, fft.get_padded_bin_count(FRAME_LENGTH), SAMPLE_RATE / FRAME_LENGTH, PRIOR_FRAMES
    )
    for signal, mic in zip(signals[:, None], estimate.reference_mics.tolist(), strict=True):
        spectrogram.compute_stft(refiner.mixture, window, first_sample, FRAME_HOP, frames, state.history)
        spectrogram.compute_stft(signal, window, first_sample, FRAME_HOP, frames[:1], state.estimates[:, None])
        dereverberation.mask_frames(state, mic)
        power = get_power(state.estimates[::COARSE_FRAME_STEP]).mean(axis=0)
        state.level[:], state.predictions[:] = COARSE_LEVEL_SCALE * power, 0
        dereverberation.run_iteration(state, COARSE_FRAME_STEP, statistics)
        late_fraction = np.mean(get_power(state.predictions[::COARSE_FRAME_STEP]).mean(axis=0) / (power + 1e-20))
        state.level[:] = LATE_LEVEL_SCALE * late_fraction**2 * power
        dereverberation.run_iteration(state, 1, statistics)
        subtraction_window = window / np.float32(-WINDOW_GAIN)
        spectrogram.add_inverse_stft(
            state.predictions[:, None], subtraction_window, first_sample, FRAME_HOP, frames[:1], signal
        )
    return estimate._replace(signals=signals, spectra=refiner.stft.analyze(signals))
