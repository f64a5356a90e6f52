"""Offline echo cancellation: the canceller runs forwards and backwards, and the two predictions are blended.

Whichever has just met a change of the path is wrong for a second or so, and the other is not. Elsewhere their errors
are independent, and their lags behind a moving path cancel.
"""

from collections.abc import Iterable, Iterator
from copy import deepcopy
from itertools import chain

import numpy as np

from nullsteer.graph.echo import create_echo_path, get_echo_sizes
from nullsteer.graph.player import Samples
from nullsteer.graph.timing import Timing
from nullsteer.kernels.dsp.matrices import EPSILON
from nullsteer.kernels.input.echo import predict_recording
from nullsteer.kernels.input.echo_path import EchoPath
from nullsteer.kernels.runtime.ring import create_ring
from nullsteer.kernels.runtime.state import Real1, Real2, aligned_copy, aligned_zeros
from nullsteer.offline.spectra import Stft, get_power
from nullsteer.offline.windowing import get_max_length, split_into_windows

WINDOW_HOPS = 500
LOOKAHEAD_HOPS = 60


def cancel_echo(blocks: Iterable[Samples], timing: Timing, mic_count: int, reference_count: int) -> Iterator[Samples]:
    """Yield blocks of the microphones without their echo, followed by the channels of that echo."""
    hop, history_length = get_echo_sizes(timing)
    input_count, length, overlap = mic_count + reference_count, WINDOW_HOPS * hop, history_length + LOOKAHEAD_HOPS * hop
    source = create_ring(input_count, get_max_length(length) + 3 * hop)  # it never wraps
    path = create_echo_path(timing, source, mic_count)
    windows = split_into_windows(
        chain([aligned_zeros(history_length, input_count)], blocks), input_count, length, overlap
    )
    for index, (window, is_last) in enumerate(windows):
        sample_count = window.shape[1]
        end = -(-sample_count // hop) * hop
        stop = end if is_last else end - LOOKAHEAD_HOPS * hop
        source[:, :sample_count], source[:, sample_count : end + hop] = window, 0
        echoes = aligned_zeros(2, mic_count, end + hop)
        path.history_ends[:] = path.lag_history_ends[:] = 0

        predict_recording(path, history_length, stop, echoes[0])
        backward = _copy_path(path)
        predict_recording(backward, stop, end, echoes[0])
        _reverse_path(backward)
        predict_recording(backward, end, history_length, echoes[1])
        if index == 0:  # the first pass started from zero filters
            path = backward
            _reverse_path(path)
            predict_recording(path, history_length, stop, echoes[0])

        span = slice(history_length - hop, end + hop)
        output_span = slice(hop, hop + min(stop, sample_count) - history_length)
        echo = np.array(
            [_blend_predictions(np.vstack([source[k, span], echoes[:, k, span]]), hop) for k in range(mic_count)]
        )
        yield np.vstack([source[:mic_count, span] - echo, echo])[:, output_span].T


def _copy_path(path: EchoPath) -> EchoPath:
    return deepcopy(path, {id(path.source): path.source})


def _reverse_path(path: EchoPath) -> None:
    """Negate the drift, and clear the coherences: frames that are processed twice would bias them."""
    path.loudspeaker.drift[:] *= -1
    for coherence in path.error_coherence, path.delay_coherence:
        coherence.cross[:] = coherence.chance[:] = 0


def _blend_predictions(signals: Real2, hop: int) -> Real1:
    """Return the echo, from `signals`: a microphone, its forward prediction and its backward prediction."""
    if not signals[1:].any():
        return signals[1]
    level, stft = abs(signals).max(), Stft(signals.shape[1], hop)
    microphone, forward, backward = stft.analyze(signals / level).transpose(1, 0, 2)

    # The least-squares weight of the backward one. Bins in which someone speaks count little.
    error, difference = microphone - forward, backward - forward
    weighted = difference.conj() / (get_power(error) + get_power(error - difference) + EPSILON)
    gain, energy = (np.einsum("tf,tf->t", weighted, x).real for x in (error, difference))
    echo = forward + np.clip(gain / (energy + EPSILON), 0, 1)[:, None] * difference
    return level * stft.synthesize(aligned_copy(echo[:, None]))[0]
