"""The echo canceller's stages."""

from nullsteer.graph.stages import add_ring, create_state
from nullsteer.graph.tables import StageTables
from nullsteer.graph.timing import Timing
from nullsteer.kernels.input import echo, echo_path
from nullsteer.kernels.render import convolution
from nullsteer.kernels.runtime.ring import create_ring
from nullsteer.kernels.runtime.state import Real2


def get_echo_sizes(timing: Timing) -> tuple[int, int]:
    """The hop, and the number of samples before a frame's end that are read."""
    hop = timing.round_to_blocks(echo_path.HOP_MS)
    return hop, echo_path.get_history_length(hop, timing.rate)


def create_echo_path(timing: Timing, source: Real2, mic_count: int) -> echo_path.EchoPath:
    hop = get_echo_sizes(timing)[0]
    return echo_path.create_echo_path(source, mic_count, hop, timing.get_grid(2 * hop, hop), timing.rate)


def add_echo_canceller(tables: StageTables, mic_count: int, slack: int) -> tuple[Real2, Real2]:
    """It changes the microphones in the input buffer. The worker may be `slack` samples late.

    Returns two rings of `slack` samples: the predicted echoes, and the references as the loudspeaker plays them.
    """
    timing, (hop, history_length) = tables.timing, get_echo_sizes(tables.timing)
    max_frames = timing.period // hop + 2
    source = add_ring(tables, tables.input_buffer, history_length + max_frames * hop + slack)
    path, parameters = create_echo_path(timing, source, mic_count), create_state(tables, echo.EchoParameters)
    estimator = create_state(
        tables, echo.EchoEstimator, max_frames=max_frames, path=path, parameters=parameters, mics=mic_count
    )
    canceller = create_state(
        tables,
        echo.EchoCanceller,
        parameters=parameters,
        references=source[mic_count:],
        playback=create_ring(len(source) - mic_count, slack),
        echo=create_ring(mic_count, slack),
        microphones=tables.input_buffer[:mic_count],
        mics=mic_count,
    )
    filters = convolution.create_convolution(
        taps=path.taps.reshape(mic_count, len(canceller.playback), -1),
        block_size=timing.block_size,
        counters=tables.counters,
        delay_samples=0,
        ramp_samples=0,
        source=canceller.playback,
        target=canceller.echo,
        versions=estimator.versions,
    )
    tables.worker.add_stage(echo.estimate_echo, estimator)
    tables.worker.add_stage(convolution.partition_taps, filters)
    tables.audio.add_stage(echo.play_references, canceller)
    tables.audio.add_stage(convolution.convolve_block, filters)
    tables.audio.add_stage(echo.subtract_echo, canceller)
    return canceller.echo, canceller.playback
