import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scenes import compute_ratio_db, load_double_talk
from scipy.signal import butter, sosfilt

from nullsteer import NullsteerError, Separator, separate
from nullsteer.config.loading import read_presets

RATE = 16_000
PCM = np.round(load_double_talk()[0][: 2 * RATE] * 2**15).astype(np.int16)
MIXTURE = PCM.astype(np.float32) / 2**15
FORMATS = {
    "int16": PCM,
    "int32": PCM.astype(np.int32) << 16,
    "big-endian": PCM.astype(">i2"),
    "float64": MIXTURE.astype(np.float64),
    "list": MIXTURE.tolist(),
    "read-only": np.frombuffer(MIXTURE.tobytes(), np.float32).reshape(-1, 2),
    "unaligned": np.frombuffer(bytearray(b"0" + MIXTURE.tobytes()), np.float32, offset=1).reshape(-1, 2),
    "strided": np.repeat(MIXTURE, 2, axis=0)[::2],
    "column-major": np.asfortranarray(MIXTURE),
}


@pytest.fixture(scope="module")
def expected_output():
    return Separator(RATE).process(MIXTURE)


@pytest.mark.parametrize("array_format", FORMATS)
def test_process_accepts_any_array_format_without_modifying_it(array_format, expected_output):
    audio, before = FORMATS[array_format], np.array(FORMATS[array_format])
    assert_array_equal(Separator(RATE).process(audio), expected_output, strict=True)
    assert_array_equal(separate(audio, RATE), separate(MIXTURE, RATE), strict=True)
    assert_array_equal(audio, before)


@pytest.mark.parametrize("call", [lambda audio: separate(audio, RATE), lambda audio: Separator(RATE).process(audio)])
@pytest.mark.parametrize(
    ("audio", "message"),
    [
        (MIXTURE.T, "axes are swapped"),
        (MIXTURE[:, 0], "mono"),
        (MIXTURE[None], "shape"),
        (MIXTURE.astype(complex), "real numbers"),
        ([[0, 1], [2]], "differ in length"),
        ("talk.wav", "shape"),
    ],
)
def test_process_and_separate_reject_an_invalid_array(call, audio, message):
    with pytest.raises(NullsteerError, match=message):
        call(audio)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rate": 7999}, "8000 to 192000"),
        ({"rate": 192_001}, "8000 to 192000"),
        ({"rate": 44.1}, "whole number"),
        ({"rate": "16000"}, "whole number"),
        ({"channels": 1, "preset": "blockwise"}, "mono"),
        ({"channels": 9}, "at most"),
        ({"spacing": 4}, "metres"),
        ({"settings": {"driver": "offline"}}, "live"),
    ],
)
def test_separator_rejects_an_invalid_argument(arguments, message):
    with pytest.raises(NullsteerError, match=message):
        Separator(**{"rate": RATE} | arguments)


def test_separate_rejects_a_window_over_the_memory_limit():
    with pytest.raises(NullsteerError, match="window_s: must be at most 32 for 4 channels"):
        separate(np.tile(MIXTURE, 2), 192_000, settings={"offline.window_s": 120})


def test_process_accepts_and_separate_rejects_empty_input():
    assert Separator(RATE).process([]).shape == (0, 2)
    with pytest.raises(NullsteerError, match="no samples"):
        separate(MIXTURE[:0], RATE)


def test_process_writes_to_out_in_place(expected_output):
    block = MIXTURE.copy()
    assert Separator(RATE).process(block, out=block) is block
    assert_array_equal(block, expected_output)


@pytest.mark.parametrize(
    "out", [MIXTURE[1:], *(FORMATS[array_format] for array_format in ("float64", "list", "read-only", "strided"))]
)
def test_process_rejects_an_invalid_out(out):
    with pytest.raises(NullsteerError, match="out must be"):
        Separator(RATE).process(MIXTURE, out=out)


@pytest.mark.parametrize("preset", [name for name in read_presets() if name != "offline"])
def test_process_is_independent_of_block_sizes(preset):
    audio = np.tile(MIXTURE, (2, 1))  # long enough for a block's matrices to fall due
    expected, rng = Separator(RATE, preset=preset).process(audio), np.random.default_rng(0)
    for boundaries in range(2000), range(0, len(audio), 256), *np.sort(rng.integers(len(audio), size=(2, 300))):
        separator = Separator(RATE, preset=preset)
        assert_array_equal(
            np.concatenate([separator.process(block) for block in np.split(audio, boundaries)]), expected
        )


def test_flush_returns_the_remaining_samples():
    separator = Separator(RATE)
    delayed = np.concatenate([separator.process(MIXTURE), separator.flush()])
    assert_array_equal(delayed[separator.latency :], separate(MIXTURE, RATE, "live"))


def test_reset_restores_the_initial_state(expected_output):
    separator = Separator(RATE)
    separator.process(MIXTURE[:12_345, ::-1])
    separator.reset()
    assert separator.active == [False, False]
    assert_array_equal(separator.process(MIXTURE), expected_output)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda original: pickle.loads(pickle.dumps(original))])
def test_separator_copy_continues_identically_and_independently(duplicate):
    original, head, tail = Separator(RATE), MIXTURE[:20_001], MIXTURE[20_001:]
    original.talker(2)
    original.process(head)
    clone, bypassed = duplicate(original), duplicate(original)
    bypassed.bypass()
    expected = original.process(tail)
    del original
    assert np.abs(bypassed.process(tail) - expected).max() > 0.01
    assert_array_equal(clone.process(tail), expected)


def process_after(control, audio=MIXTURE):
    """Return an adapted separator after calling `control` on it, and its output for `audio`."""
    separator = Separator(RATE, spacing=0.04)
    separator.process(np.tile(audio, (2, 1)))
    control(separator)
    return separator, separator.process(audio)


SETTLED = slice(RATE // 10, None)


def test_talker_routes_one_talker_to_every_output():
    all_outputs = process_after(lambda separator: None)[1]
    assert_array_equal(
        process_after(lambda separator: separator.talker(2))[1][SETTLED], all_outputs[SETTLED][:, [1, 1]]
    )


def test_bypass_outputs_the_microphones_until_resume():
    separator, bypassed = process_after(Separator.bypass)
    assert compute_ratio_db((bypassed - np.roll(MIXTURE, separator.latency, axis=0))[SETTLED], MIXTURE) < -30
    separator.resume()
    assert_array_equal(separator.process(MIXTURE)[SETTLED], process_after(lambda s: s.process(MIXTURE))[1][SETTLED])


def test_freeze_pauses_adaptation_until_thaw():
    separator = process_after(Separator.freeze)[0]
    frozen = separator.directions
    separator.process(np.roll(MIXTURE[:, ::-1], 1, axis=0))
    assert separator.directions == frozen
    separator.thaw()
    separator.process(MIXTURE)
    assert separator.directions != frozen


def test_reset_with_keep_audio_clears_only_the_adaptive_state():
    separator = process_after(lambda separator: None)[0]
    initial, demixing = Separator(RATE, spacing=0.04).pipeline.demixing, separator.pipeline.demixing
    assert not np.allclose(demixing, initial)
    separator.reset(keep_audio=True)
    assert separator.process(MIXTURE[: separator.latency]).all(), "the buffered audio is kept"
    assert_array_equal(demixing, initial)


@pytest.mark.parametrize(
    "control",
    [
        lambda s: s.talker(2),
        lambda s: s.toward(180),
        Separator.bypass,
        Separator.freeze,
        lambda s: s.reset(keep_audio=True),
    ],
    ids=["talker", "toward", "bypass", "freeze", "reset"],
)
def test_controls_cause_no_clicks(control):
    """The speech has nothing above 1 kHz, so a discontinuity would show above 4 kHz."""
    lowpassed = sosfilt(butter(12, 700, fs=RATE, output="sos"), MIXTURE, axis=0).astype(np.float32)
    peak_index = np.abs(lowpassed).sum(1)[RATE:].argmax() + RATE
    separator = Separator(RATE, spacing=0.04)
    before = separator.process(np.concatenate([lowpassed, lowpassed[: peak_index + separator.latency - 40]]))
    control(separator)
    out = np.concatenate([before, separator.process(lowpassed[peak_index + separator.latency - 40 :])])
    highpassed = sosfilt(butter(8, 4000, "high", fs=RATE, output="sos"), out, axis=0)[len(before) :][: RATE // 4]
    assert np.abs(highpassed).max() < 0.003 * np.abs(lowpassed).max()


@pytest.mark.parametrize(
    ("control", "message"),
    [(lambda s: s.talker(0), "1 to 2"), (lambda s: s.talker(1.0), "1 to 2"), (lambda s: s.toward(0), "positions")],
)
def test_controls_reject_an_invalid_value(control, message):
    with pytest.raises(NullsteerError, match=message):
        control(Separator(RATE))


def test_separator_instances_are_independent_across_threads():
    def process_stream(audio):
        separator = Separator(RATE)
        return np.concatenate([separator.process(block) for block in np.array_split(audio, 50)])

    inputs = [np.roll(MIXTURE, 1000 * shift, axis=0) for shift in range(4)]
    with ThreadPoolExecutor(len(inputs)) as pool:
        assert_array_equal([*pool.map(process_stream, inputs)], [*map(process_stream, inputs)])


def test_separate_warns_of_a_copied_channel():
    with pytest.warns(UserWarning, match="channel 2 is a copy"):
        assert np.isfinite(separate(MIXTURE[:, [0, 0]], RATE)).all()
