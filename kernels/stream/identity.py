"""Keeps each voice on its output. The worker embeds one slot's estimate at a time, and compares it with every output.

For each slot and each other output, a candidate sums the slot's latest chunks for as long as they fit that output's
voice better than their own, as in a CUSUM test. Once it fits by EXCHANGE_MARGIN, the two slots exchange their state:
the worker's part at once, and the audio path's when that job's result falls due.
"""

import math
from typing import NamedTuple

from nullsteer.kernels.dsp import fft
from nullsteer.kernels.dsp.matrices import EPSILON
from nullsteer.kernels.network.voice import CHUNK_FRAMES, CHUNK_SECONDS, EMBEDDING_SIZE, VoiceEncoder, embed_chunk
from nullsteer.kernels.runtime.allocation import Shape
from nullsteer.kernels.runtime.compile import helper
from nullsteer.kernels.runtime.lanes import lanes, sum_lanes
from nullsteer.kernels.runtime.ring import copy_array, get_ring_view
from nullsteer.kernels.runtime.schedule import CURRENT_JOB, CURRENT_RESULT, RESULT_SLOTS, get_next_result_slot
from nullsteer.kernels.runtime.state import Adaptive, Complex2, Int1, Int2, Real1, Real2, Real3, aligned_zeros
from nullsteer.kernels.stream.beamformer import Beamformers
from nullsteer.kernels.stream.continuity import exchange_slots, exchange_values
from nullsteer.kernels.stream.directions import Locator
from nullsteer.kernels.stream.postfilter import PostFilter

MIN_ACTIVITY = 0.85  # of a slot in the beamformers, for its frames to be embedded
MIN_ENROLLED_SECONDS = 2.0  # of speech, from which an output's voice is known
MAX_ENROLLED_SECONDS = 30.0  # older speech is forgotten
MIN_CANDIDATE_SECONDS = 1.5
MAX_CANDIDATE_SECONDS = 5.0  # then an undecided candidate is enrolled as its own slot's voice
MIN_MATCH_COSINE = 0.6
NEWCOMER_COSINE = 0.3  # stands for the cosine with a slot's own voice while that is unknown
EXCHANGE_MARGIN = 0.3  # of the cosine
SAME_POSITION_SECONDS = 3e-5  # of a slot's delay between the microphones


class Voices(NamedTuple):
    embeddings: Adaptive[Real2]  # (rows, EMBEDDING_SIZE): each mean times its `seconds`
    seconds: Adaptive[Real1]  # (rows,)


def create_voices(row_count: int) -> Voices:
    return Voices(embeddings=aligned_zeros(row_count, EMBEDDING_SIZE), seconds=aligned_zeros(row_count))


class Identifier(NamedTuple):
    counters: Int1
    period: int
    beamformers: Beamformers
    locator: Locator
    estimates: Real2  # ring
    window: Real1
    encoder: VoiceEncoder
    enrolled: Voices  # a row for each output
    candidates: Voices  # the row slot·slots + output
    frames: Real2 = Shape(2, "size")  # consecutive ones, because the FFT takes rows in pairs
    spectra: Complex2 = Shape(2, "bins")
    slot: Adaptive[Int1] = Shape(1)  # whose frames are being collected
    frame_counts: Adaptive[Int1] = Shape("slots")  # in `chunks`
    chunks: Real3 = Shape("slots", "encoder_bins", CHUNK_FRAMES)  # of power
    embedding: Real1 = Shape(EMBEDDING_SIZE)
    exchange: Adaptive[Int1] = Shape(3)  # the latest: its serial number and its two slots
    displaced_delay: Adaptive[Real1] = Shape(1)  # of the talker whose output that exchange took
    published_exchanges: Adaptive[Int2] = Shape(RESULT_SLOTS, 3)


@helper
def _compute_cosine(first: Real1, second: Real1) -> float:
    product = first_square = second_square = 0.0
    for i in lanes(len(first)):
        product += first[i] * second[i]
        first_square, second_square = first_square + first[i] * first[i], second_square + second[i] * second[i]
    return sum_lanes(product) / (math.sqrt(sum_lanes(first_square) * sum_lanes(second_square)) + EPSILON)


@helper
def _add_voice(voices: Voices, row: int, embedding: Real1, scale: float, seconds: float) -> None:
    """Add `scale`·`embedding`, which stands for `seconds` of speech."""
    decay = min(MAX_ENROLLED_SECONDS / (voices.seconds[row] + seconds), 1.0)
    voices.seconds[row] = decay * (voices.seconds[row] + seconds)
    for i in lanes(len(embedding)):
        voices.embeddings[row, i] = decay * (voices.embeddings[row, i] + scale * embedding[i])


@helper
def _clear_voice(voices: Voices, row: int) -> None:
    voices.embeddings[row, :], voices.seconds[row] = 0, 0


@helper
def _exchange_outputs(state: Identifier, first: int, second: int) -> None:
    beamformers, locator, slot_count = state.beamformers, state.locator, len(state.chunks)
    for sweep in range(beamformers.statistics.shape[1]):
        for plane in range(beamformers.statistics.shape[2]):
            exchange_values(beamformers.statistics[first, sweep, plane], beamformers.statistics[second, sweep, plane])
    for mic in range(beamformers.demixing.shape[1]):
        exchange_values(beamformers.demixing[first, mic], beamformers.demixing[second, mic])
    exchange_values(locator.delays[first : first + 1], locator.delays[second:])
    exchange_values(locator.azimuths[first : first + 1], locator.azimuths[second:])
    exchange_values(locator.is_located[first : first + 1], locator.is_located[second:])
    for output in range(slot_count):
        _clear_voice(state.candidates, first * slot_count + output)
        _clear_voice(state.candidates, second * slot_count + output)
    state.frame_counts[second] = 0
    state.exchange[0], state.exchange[1], state.exchange[2] = state.exchange[0] + 1, first, second


@helper
def _claim_output(state: Identifier, slot: int, output: int) -> None:
    """If the displaced talker claims an output back from the same position, two people fit its voice.

    Then both outputs get that voice, or those two would take it from each other at every turn.
    """
    enrolled, delays = state.enrolled, state.locator.delays
    is_repeated = state.exchange[1] == slot and state.exchange[2] == output
    if is_repeated and abs(delays[slot] - state.displaced_delay[0]) < SAME_POSITION_SECONDS:
        copy_array(enrolled.embeddings[output], enrolled.embeddings[slot])
        enrolled.seconds[slot] = enrolled.seconds[output]
    state.displaced_delay[0] = delays[output]
    _exchange_outputs(state, slot, output)


@helper
def _is_identified_by_voice(locator: Locator, slot: int) -> bool:
    """Return whether `slot` is located and not close-miked. A microphone identifies a close-miked talker."""
    return locator.is_located[slot] > 0 and not locator.has_own_mic[slot]


@helper
def _identify_chunk(state: Identifier, slot: int) -> None:
    """Add `state.embedding` to the slot's candidates, or to its enrolled voice if it fits no other output better."""
    enrolled, candidates, slot_count = state.enrolled, state.candidates, len(state.chunks)
    is_known, is_undecided = enrolled.seconds[slot] >= MIN_ENROLLED_SECONDS, False
    for output in range(slot_count):
        if output == slot or enrolled.seconds[output] < MIN_ENROLLED_SECONDS or state.locator.has_own_mic[output]:
            continue
        row = slot * slot_count + output
        _add_voice(candidates, row, state.embedding, CHUNK_SECONDS, CHUNK_SECONDS)
        embedding, seconds = candidates.embeddings[row], candidates.seconds[row]
        cosine = _compute_cosine(embedding, enrolled.embeddings[output])
        margin = cosine - (_compute_cosine(embedding, enrolled.embeddings[slot]) if is_known else NEWCOMER_COSINE)
        if seconds >= MIN_CANDIDATE_SECONDS and cosine > MIN_MATCH_COSINE and margin > EXCHANGE_MARGIN:
            _claim_output(state, slot, output)
            return
        if seconds > MAX_CANDIDATE_SECONDS:
            _add_voice(enrolled, slot, embedding, 1.0, seconds)
        if seconds > MAX_CANDIDATE_SECONDS or margin <= 0:
            _clear_voice(candidates, row)
        is_undecided |= margin > 0
    if is_undecided:
        return
    _add_voice(enrolled, slot, state.embedding, CHUNK_SECONDS, CHUNK_SECONDS)
    if _compute_cosine(state.embedding, enrolled.embeddings[slot]) > MIN_MATCH_COSINE:  # so it is in no other slot
        for other in range(slot_count):
            _clear_voice(candidates, other * slot_count + slot)


@helper
def _collect_frames(state: Identifier, slot: int, end: int) -> None:
    """Append the slot's two frames that end at sample `end` to its chunk, unless they are digitally silent."""
    window, chunk, count = state.window, state.chunks[slot], state.frame_counts[slot]
    for index in range(2):
        samples = get_ring_view(state.estimates, slot, end - (1 - index) * len(window) // 2, len(window))
        for i in range(len(window)):
            state.frames[index, i] = window[i] * samples[i]
    fft.forward_fft(state.frames, state.spectra)
    for index in range(2):
        for f in range(min(len(chunk), state.spectra.shape[1])):
            value = state.spectra[index, f]
            chunk[f, count + index] = value.real * value.real + value.imag * value.imag
    state.frame_counts[slot] += 2 * (chunk[1, count] > 0)


@helper
def identify_voices(state: Identifier) -> None:
    """Collect frames from the active slots in rotation, and identify each complete chunk."""
    job, size, slot_count = state.counters[CURRENT_JOB], len(state.window), len(state.chunks)
    for end in range((job - state.period) // size * size + size, job + 1, size):
        for offset in range(slot_count):
            slot = (state.slot[0] + offset) % slot_count
            if state.beamformers.activities[slot] > MIN_ACTIVITY and _is_identified_by_voice(state.locator, slot):
                _collect_frames(state, slot, end)
                state.slot[0] = slot
                if state.frame_counts[slot] == CHUNK_FRAMES:
                    state.slot[0], state.frame_counts[slot] = slot + 1, 0
                    embed_chunk(state.encoder, state.chunks[slot], state.embedding)
                    _identify_chunk(state, slot)
                break
    copy_array(state.exchange, state.published_exchanges[get_next_result_slot(state.counters)])


class ExchangeFollower(NamedTuple):
    postfilter: PostFilter
    published_exchanges: Int2
    applied_number: Adaptive[Int1] = Shape(1)  # the serial number of the latest exchange in the audio path


@helper
def follow_exchanges(state: ExchangeFollower) -> None:
    postfilter = state.postfilter
    exchange = state.published_exchanges[postfilter.counters[CURRENT_RESULT] % RESULT_SLOTS]
    if exchange[0] > state.applied_number[0]:
        state.applied_number[0], first, second = exchange[0], exchange[1], exchange[2]
        exchange_slots(postfilter.features, postfilter.network, postfilter.nominal_mics, first, second)
        exchange_values(postfilter.speech_seconds[first : first + 1], postfilter.speech_seconds[second:])
