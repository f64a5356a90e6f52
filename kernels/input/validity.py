"""Classifies each microphone as usable, dead, or a copy of another.

A channel is excluded after a delay, and readmitted in the block in which it has signal, so no syllable is lost.
Energies are those of a block about its mean, so DC counts as no signal.
"""

from typing import Any, NamedTuple

import numpy as np

from nullsteer.kernels.dsp.blocks import get_difference_energy, get_energy
from nullsteer.kernels.runtime.allocation import Shape
from nullsteer.kernels.runtime.compile import formula, helper, kernel
from nullsteer.kernels.runtime.schedule import FAULT
from nullsteer.kernels.runtime.state import Double1, Int1, Int2, Real1, Real2

DEAD_POWER_RATIO = 10**-5.5  # of a channel to the loudest
COPY_POWER_RATIO = 1e-5  # of two channels' difference, or sum, to either
HYSTERESIS_RATIO = 10.0  # on both of those
ISOLATED_POWER_RATIO = 1e-3  # of all others to a channel that is one talker's isolated track, and may be silent
ONSET_POWER_RATIO = 6.0  # of a block to its channel's mean, which stationary noise never reaches
LOUD_POWER_RATIO = 0.01  # of a block to the peak, from which it counts towards SHARED_SECONDS
MEAN_SECONDS = 0.5  # time constant
PEAK_SECONDS = 10.0  # time constant
EXACT_FAULT_SECONDS = 0.1  # before a constant channel or a copy is excluded
FAINT_FAULT_SECONDS = 1.0  # before a channel below DEAD_POWER_RATIO is
SHARED_SECONDS = 4.0  # of sound that is never on one channel alone, after which no channel is an isolated track

STATUS_OK, STATUS_DEAD, STATUS_COPY = range(3)


class Validity(NamedTuple):
    counters: Int1
    block_seconds: float
    microphones: Real2  # (mics, block_size)
    centered: Real2 = Shape("mics", "block_size")
    energies: Double1 = Shape("mics")  # of this block
    mean_energies: Double1 = Shape("mics")
    peak_energy: Double1 = Shape(1)  # of all mean energies, decaying
    dead_scores: Double1 = Shape("mics")  # from 1 on, the channel is dead
    copy_scores: Double1 = Shape("mics")  # from 1 on, it is a copy
    isolated: Double1 = Shape("mics")  # from 1 on, it is an isolated track
    shared_seconds: Double1 = Shape(1)  # of sound since the last block that was on one channel alone
    channel_status: Int1 = Shape("mics")
    usable: Int1 = Shape("mics", fill=1)
    block_counts: Int2 = Shape("mics", 3)  # by status, of the blocks that are not silent


@formula
def _subtract_mean(samples: Real1, centered: Real1) -> None:
    """The result is exactly 0 for a constant."""
    mean = np.float32(0)
    for i in range(len(samples)):
        centered[i] = samples[i] - samples[0]
    for i in range(len(samples)):
        mean += centered[i]
    mean /= np.float32(len(samples))
    for i in range(len(samples)):
        centered[i] -= mean


@formula
def _classify_channel(state: Validity, mic: int, max_energy: float) -> int:
    energy, mean_energy, step = state.energies[mic], state.mean_energies[mic], state.block_seconds / EXACT_FAULT_SECONDS
    if energy > min(ONSET_POWER_RATIO * mean_energy, HYSTERESIS_RATIO * DEAD_POWER_RATIO * state.peak_energy[0]):
        state.dead_scores[mic] = 0
    elif energy < DEAD_POWER_RATIO * max_energy:
        state.dead_scores[mic] += state.block_seconds / FAINT_FAULT_SECONDS if energy else step if mean_energy else 1.0
    if state.dead_scores[mic] >= 1:
        return STATUS_OK if state.isolated[mic] >= 1 else STATUS_DEAD
    difference = np.inf
    for other in range(mic):
        for sign in -1.0, 1.0:
            difference = min(difference, get_difference_energy(state.centered[mic], state.centered[other], sign))
    if difference > HYSTERESIS_RATIO * COPY_POWER_RATIO * mean_energy:
        state.copy_scores[mic] = 0
    elif difference < COPY_POWER_RATIO * energy:
        state.copy_scores[mic] += step
    return STATUS_COPY if state.copy_scores[mic] >= 1 else STATUS_OK


@kernel
def check_microphones(state: Validity) -> None:
    """Sets the counter FAULT while exclusions leave fewer than two usable microphones."""
    energies, max_energy, total_energy, usable_count = state.energies, 0.0, 0.0, 0
    for mic in range(len(energies)):
        _subtract_mean(state.microphones[mic], state.centered[mic])
        energies[mic] = get_energy(state.centered[mic])
        max_energy, total_energy = max(max_energy, energies[mic]), total_energy + energies[mic]
    if total_energy == 0:
        return
    if ISOLATED_POWER_RATIO * max_energy > total_energy - max_energy:
        state.shared_seconds[0] = 0
    elif max_energy > LOUD_POWER_RATIO * state.peak_energy[0]:
        state.shared_seconds[0] += state.block_seconds
    if state.shared_seconds[0] > SHARED_SECONDS:
        state.isolated[:] = 0
    for mic in range(len(energies)):
        if state.isolated[mic] < 1:
            is_alone = ISOLATED_POWER_RATIO * energies[mic] > total_energy - energies[mic]
            state.isolated[mic] = is_alone * (state.isolated[mic] + 2 * state.block_seconds / EXACT_FAULT_SECONDS)
        state.channel_status[mic] = status = _classify_channel(state, mic, max_energy)
        state.mean_energies[mic] += (energies[mic] - state.mean_energies[mic]) * (state.block_seconds / MEAN_SECONDS)
        state.peak_energy[0] = max(state.peak_energy[0], state.mean_energies[mic])
        state.block_counts[mic, status] += 1
        state.usable[mic] = status == STATUS_OK
        usable_count += status == STATUS_OK
    state.peak_energy[0] *= 1 - state.block_seconds / PEAK_SECONDS
    state.counters[FAULT] = usable_count < min(2, len(energies))


@helper
def silence_unusable(state: Validity) -> None:
    """Zero the excluded microphones, unless FAULT makes all pass through."""
    for mic in range(len(state.usable)):
        if not (state.usable[mic] or state.counters[FAULT]):
            state.microphones[mic, :] = 0


def find_unusable_channels(products: Any, channel_count: int) -> int:
    """From a flattened Gram matrix: a bit for each dead channel, and above those one for each copy of an earlier."""
    gram = products.reshape(channel_count, channel_count)
    powers = gram.diagonal()[:, None]
    is_dead = powers[:, 0] < DEAD_POWER_RATIO * powers.max()
    is_copy = np.tril(powers + powers.T - 2 * abs(gram) < COPY_POWER_RATIO * powers, -1).any(axis=1) & ~is_dead
    return sum(1 << bit for bit in np.flatnonzero([*is_dead, *is_copy]).tolist())
