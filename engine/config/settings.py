"""Every setting: its type, range, default and meaning. The defaults are the `live` preset's."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from nullsteer.config.limits import MAX_CHANNELS, MAX_RATE, MAX_TALKERS, MIN_RATE

DEFAULT_LOOKAHEAD_MS = 2


def _create_meta(description: str, minimum: Any = None, maximum: Any = None) -> Meta:
    return Meta(description=description, ge=minimum, le=maximum)


class Section(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Tracker(Section, frozen=True):
    slow_ms: Annotated[
        float,
        _create_meta("of speech: the time constant of a stream's signatures, and 5 times its filters'", 500, 60_000),
    ] = 5000


class Offline(Section, frozen=True):
    window_s: Annotated[
        float, _create_meta("worked on at once, or two thirds of it with many channels; memory grows with it", 8, 120)
    ] = 24
    passes: Annotated[
        int, _create_meta("of the beamformers and the network, at most; they stop once little changes", 1, 20)
    ] = 5


class Blockwise(Section, frozen=True):
    block_ms: Annotated[float, _create_meta("T_b; one hop or less gives the online form", 0, 10_000)] = 1000
    iterations: Annotated[int, _create_meta("N_I, for each block", 1, 1000)] = 100
    step: Annotated[float, _create_meta("μ", 1e-5, 1)] = 0.005
    gain: Annotated[float, _create_meta("g, for outputs whose mean magnitude is one", 0.01, 1000)] = 100
    level_ms: Annotated[float, _create_meta("that mean's time constant, if longer than a block", 0, 60_000)] = 8000


class Decorrelation(Section, frozen=True):
    step: Annotated[float, _create_meta("α, for each hop", 1e-5, 1)] = 0.06
    memory: Annotated[float, _create_meta("β, for each hop", 0, 0.999)] = 0.05
    largest_move: Annotated[
        float, _create_meta("of B in one hop, relative to B; guards against divergence", 1e-3, 0.9)
    ] = 0.2
    pooling_hz: Annotated[float, _create_meta("bins this close pool their φ; the paper has 0", 0, 10_000)] = 20
    least_power: Annotated[float, _create_meta("added to φ, relative to a bin's mean power; the paper has 0", 0, 1)] = (
        0.002
    )
    start: Annotated[float, _create_meta("from the paper's B = I at 0 to null beamformers near 1", 0, 0.99)] = 0.99
    as_printed: Annotated[bool, _create_meta("move by G·B as in (17), not by B·G, which is more stable")] = False


class Ordering(Section, frozen=True):
    enabled: Annotated[bool, _create_meta("put each talker on the same output in every bin")] = True
    every_ms: Annotated[float, _create_meta("the time between two orderings", 0, 10_000)] = 128
    smoothing_hz: Annotated[float, _create_meta("bins this close share their scores", 0, 1000)] = 14
    margin: Annotated[float, _create_meta("by which the other order must fit better", 0, 1)] = 0.016
    by_place: Annotated[bool, _create_meta("exchange whole outputs, to keep each talker on the one it had")] = True


class Fir(Section, frozen=True):
    lookahead_ms: Annotated[float, _create_meta("the filters' delay", 0, 500)] = DEFAULT_LOOKAHEAD_MS
    tail_ms: Annotated[float, _create_meta("their length after it", 1, 1000)] = 96
    steps: Annotated[int, _create_meta("of the least-squares fit, for each new matrix", 1, 50)] = 3
    fit_hz: Annotated[
        float, _create_meta("up to which they are fitted; above it they are only cut off", 2000, 8000)
    ] = 4000
    ramp_ms: Annotated[float, _create_meta("over which new filters fade in", 1, 100)] = 4


class Crosstalk(Section, frozen=True):
    enabled: Annotated[bool, _create_meta("remove what the linear filters leave of other talkers, and noise")] = True
    method: Annotated[
        Literal["model", "paper"], _create_meta("the learned post-filter, or the first paper's, which leaves noise")
    ] = "model"
    frame_ms: Annotated[float, _create_meta("T_SS", 4, 512)] = 16
    hop_ms: Annotated[float, _create_meta("at most half of delay_ms is taken", 1, 128)] = 4
    delay_ms: Annotated[
        Annotated[float, Meta(ge=2, le=512)] | None,
        _create_meta("the synthesis window, at most frame_ms; null is 8 with a look-ahead of 2, or else 4"),
    ] = None
    model_ms: Annotated[float, _create_meta("between two steps of a stream's network; it was trained at 8", 4, 32)] = 8
    taps: Annotated[int, _create_meta("L; taps are a hop apart, and at least 8 ms", 1, 32)] = 8
    step: Annotated[float, _create_meta("η", 0, 1)] = 0.1
    delta: Annotated[float, _create_meta("δ, relative to the signal's level", 1e-6, 100)] = 0.01
    floor: Annotated[float, _create_meta("the minimum gain; more gives less musical noise", 0, 1)] = 0


class Settings(Section, frozen=True):
    driver: Annotated[Literal["stream", "offline"], _create_meta("offline needs the whole recording")] = "stream"
    learner: Annotated[
        Literal["tracker", "blockwise", "decorrelation"],
        _create_meta("what finds the demixing matrices"),
    ] = "tracker"
    renderer: Annotated[Literal["fir", "stft"], _create_meta("fir lags by a few ms, stft by a frame")] = "fir"
    scaling: Annotated[
        Literal["microphone", "direction"],
        _create_meta("a talker as heard at its microphone, or as the first paper scales it"),
    ] = "microphone"
    spacing: Annotated[float | None, _create_meta("metres between neighbouring microphones, if known")] = None
    channels: Annotated[
        tuple[Annotated[int, Meta(ge=1, le=64)], ...] | None, _create_meta("the input channels to use, counted from 1")
    ] = None
    reference: Annotated[
        tuple[Annotated[int, Meta(ge=1, le=64)], ...] | None,
        _create_meta("the input channels that carry what the loudspeaker plays, counted from 1"),
    ] = None
    talkers: Annotated[
        Annotated[int, Meta(ge=1, le=MAX_TALKERS)] | Literal["auto"] | None,
        _create_meta("how many outputs: a number, auto for as many as a file has, or null for one a microphone"),
    ] = None
    array: Annotated[
        tuple[tuple[float, float, float], ...] | None,
        _create_meta("the microphones' positions: an array's name, a file, or a list of [x, y, z] in metres"),
    ] = None
    toward: Annotated[
        Annotated[float, Meta(ge=-360, le=360)] | None,
        _create_meta("one output: the talker nearest this azimuth, in degrees"),
    ] = None
    toward_within: Annotated[
        float, _create_meta("degrees from there beyond which a talker is not selected", 5, 180)
    ] = 30
    state: Annotated[str | None, _create_meta("a file that identifies the talkers from one run to the next")] = None
    output_rate: Annotated[
        Annotated[int, Meta(ge=MIN_RATE, le=MAX_RATE)] | None,
        _create_meta("of files and pipes, in Hz; null for the input's"),
    ] = None
    frame_ms: Annotated[float, _create_meta("the learner's frame; longer covers more reverberation", 4, 1024)] = 256
    hop_ms: Annotated[float, _create_meta("between its frames; at most half of frame_ms", 1, 512)] = 64
    deadline_ms: Annotated[
        float, _create_meta("the learner's time to compute; at most a hop, or a block, is granted", 1, 10_000)
    ] = 32
    hold_back: Annotated[bool, _create_meta("delay the audio until the matrices learned from it are ready")] = False
    gate: Annotated[bool, _create_meta("mute an output while its talker is silent")] = False
    dereverb: Annotated[bool, _create_meta("give each talker without the late reverberation")] = False
    noise_db: Annotated[float, _create_meta("the attenuation of noise; 0 keeps it", 0, 100)] = 26
    bleed_db: Annotated[float, _create_meta("the attenuation of the other talkers; 0 keeps them", 0, 100)] = 60
    tracker: Annotated[Tracker, _create_meta("the default learner")] = Tracker()
    offline: Annotated[Offline, _create_meta("the driver for whole recordings")] = Offline()
    blockwise: Annotated[Blockwise, _create_meta("the first paper's, with its symbols")] = Blockwise()
    decorrelation: Annotated[Decorrelation, _create_meta("the second paper's, with its symbols")] = Decorrelation()
    ordering: Annotated[Ordering, _create_meta("of each bin's outputs, by direction")] = Ordering()
    fir: Annotated[Fir, _create_meta("the low-delay renderer")] = Fir()
    crosstalk: Annotated[Crosstalk, _create_meta("the post-filter; L, η and δ are the first paper's")] = Crosstalk()

    @property
    def reference_channels(self) -> tuple[int, ...]:
        return self.reference or ()

    @property
    def tracks_talkers(self) -> bool:
        """The papers' methods know only of components."""
        return self.learner == "tracker"

    @property
    def postfilter_delay_ms(self) -> float:
        """By default the delay is 10 ms in all, and with any other look-ahead 4 ms more than that."""
        return self.crosstalk.delay_ms or (8 if self.fir.lookahead_ms == DEFAULT_LOOKAHEAD_MS else 4)

    def __post_init__(self) -> None:
        channels, crosstalk = self.channels, self.crosstalk
        if channels is not None and not 1 <= len(set(channels)) == len(channels) <= MAX_CHANNELS:
            raise ValueError(f"channels={[*channels]}: expected 1 to {MAX_CHANNELS} different channels, such as 1,2")
        if self.toward is not None and not (self.array or self.spacing):
            raise ValueError("toward needs the microphones' positions: add --array, or --spacing for a pair")
        if (self.toward is not None or self.state or self.array) and not self.tracks_talkers:
            raise ValueError("array, toward and state need the tracker: use the preset live, pi or offline")
        min_hop_ms = max(self.frame_ms / 64, self.blockwise.block_ms / 512 if self.learner == "blockwise" else 0)
        if not min_hop_ms <= self.hop_ms <= self.frame_ms / 2:
            raise ValueError(
                f"hop_ms={self.hop_ms:g} is out of range: expected {min_hop_ms:g} (a 64th of frame_ms, and a 512th "
                f"of blockwise.block_ms) to {self.frame_ms / 2:g} (half of frame_ms)"
            )
        if crosstalk.delay_ms and crosstalk.delay_ms > crosstalk.frame_ms:
            raise ValueError(
                f"crosstalk.delay_ms={crosstalk.delay_ms:g}: expected at most crosstalk.frame_ms={crosstalk.frame_ms:g}"
            )
        if self.scaling == "direction" and (self.driver == "offline" or self.dereverb):
            raise ValueError("scaling=direction: expected microphone with driver=offline or with dereverb")
        if self.scaling == "direction" and crosstalk.enabled and crosstalk.method == "model":
            raise ValueError("crosstalk.method=model: expected paper with scaling=direction")
        if self.driver == "offline" and not self.tracks_talkers:
            raise ValueError(f"learner={self.learner}: only the tracker works offline; use --preset {self.learner}")
