"""The stages that subtract each talker's late reverberation."""

from nullsteer.graph.signal import Signal
from nullsteer.graph.stages import create_state
from nullsteer.graph.tables import StageTables
from nullsteer.kernels.dsp import fft, stft
from nullsteer.kernels.runtime.lanes import LANES
from nullsteer.kernels.runtime.ring import create_ring
from nullsteer.kernels.runtime.state import Int1, aligned_copy
from nullsteer.kernels.spatial.dereverberation import (
    DELAY_FRAMES,
    count_history_frames,
    create_predictor,
    create_statistics,
)
from nullsteer.kernels.stream.dereverberation import Dereverberator, subtract_reverberation

HOP_MS = 12
HOPS_PER_FRAME = 4
PRIOR_FRAMES = 2.0
MAX_BIN_COUNT = 384  # 8 kHz


def get_dereverberation_frame_size(tables: StageTables) -> int:
    return HOPS_PER_FRAME * tables.timing.round_to_blocks(HOP_MS)


def add_dereverberation(tables: StageTables, talkers: Signal, microphones: Signal, reference_mics: Int1) -> Signal:
    """The rings of `talkers` and `microphones` must hold a frame."""
    block_size, size = tables.timing.block_size, get_dereverberation_frame_size(tables)
    mic_count, hop, width = len(microphones.ring), size // HOPS_PER_FRAME, fft.get_padded_bin_count(size)
    window, bin_count = stft.asymmetric_window(size, hop), min(width, MAX_BIN_COUNT)
    row_count = bin_count // LANES + count_history_frames(mic_count) + DELAY_FRAMES
    target = create_ring(len(talkers.ring), block_size)
    for slot in range(len(target)):
        state = create_state(
            tables,
            Dereverberator,
            slot=slot,
            lag=talkers.lag - microphones.lag,
            reference_mics=reference_mics,
            microphones=microphones.ring,
            talker=talkers.ring[slot : slot + 1],
            target=target[slot : slot + 1],
            window=aligned_copy(window),
            predictor=create_predictor(row_count, mic_count, bin_count, tables.timing.rate / size, PRIOR_FRAMES),
            statistics=create_statistics(bin_count // LANES),
            synthesis=stft.create_synthesis(window, hop, DELAY_FRAMES * hop, create_ring(1, hop + block_size)),
            rows=mic_count + 1,
            size=size,
            bins=width,
        )
        tables.audio.add_stage(subtract_reverberation, state)
    return Signal(target, talkers.lags)
