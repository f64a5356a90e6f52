"""One file for each microphone, from one recorder or from two."""

import re
from functools import cache

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal

from nullsteer.files import wav
from nullsteer.files.containers import write_wav
from nullsteer.files.output import Destination, open_output
from nullsteer.files.pcm import PcmFormat
from nullsteer.files.recording import open_recording
from nullsteer.files.timeline import Clock, Gap, resample_from_reference, resample_to_reference

RATE = 8000
FRAME_COUNT = 200_000
MAX_DELAY_SAMPLES = 48  # 6 ms


@cache
def simulate_room(turn_seconds=3):
    """Return two alternating noise sources in a reverberant room, each 6 ms nearer to one microphone."""
    rng = np.random.default_rng(1)
    turn = np.arange(FRAME_COUNT) // (turn_seconds * RATE) % 2
    sources = np.fft.rfft(rng.normal(0, 0.05, (2, FRAME_COUNT)) * [turn, 1 - turn])
    responses = rng.normal(0, 0.04, (2, 2, 2000)) * np.exp(-np.arange(2000) / 400)
    responses[..., : MAX_DELAY_SAMPLES + 1] = 0
    responses[[0, 1], [0, 1], 0], responses[[0, 1], [1, 0], MAX_DELAY_SAMPLES] = 1, 0.4
    spectra = np.einsum("mtf,tf->fm", np.fft.rfft(responses, FRAME_COUNT), sources)
    spectra[int(0.85 * len(spectra)) :] = 0
    return np.fft.irfft(spectra, axis=0).astype(np.float32)


def apply_drift(signal, ppm):
    frame_count = round(len(signal) * (1 + ppm * 1e-6))
    return np.fft.irfft(np.fft.rfft(signal), frame_count).astype(np.float32)


@pytest.fixture
def write_inputs(tmp_path):
    def write_inputs(*signals):
        paths = [tmp_path / f"mic{number}.wav" for number in range(len(signals))]
        for path, signal in zip(paths, signals, strict=True):
            soundfile.write(path, signal, RATE, "FLOAT")
        return paths

    return write_inputs


def get_clocks(recording):
    return [microphone.clock for microphone in recording.microphones]


def drop_samples(signal, position, frame_count):
    return np.delete(signal, slice(position, position + frame_count))


def copy_recording(paths, output):
    """Synchronize `paths` and write their channels as talkers. Return the samples, the recording and the paths."""
    with open_recording(paths) as recording:
        recording.synchronize_clocks(within_file=True)
        with open_output(Destination(output), recording, range(recording.channel_count)) as writer:
            writer.write_block(samples := np.concatenate([*recording.read_blocks()]))
    return samples, recording, writer.paths


def test_resample_to_reference_matches_analytic_signal():
    def make_tones(positions):
        return np.sin(positions[:, None] * [0.1, 2.8]).astype(np.float32)

    clock = Clock(100.3, 2e-4)
    retimed = np.concatenate([*resample_to_reference(np.array_split(make_tones(np.arange(30_000)), 7), 2, clock)])[
        :20_000
    ]
    assert_allclose(retimed, make_tones(clock.convert_position(np.arange(20_000))), atol=5e-4)


@pytest.mark.parametrize(
    "mixture", [simulate_room, lambda: simulate_room(13), lambda: np.tile(simulate_room()[:40_000], (4, 1))]
)
def test_synchronize_clocks_is_bit_exact_for_one_recorder(write_inputs, read_recording, mixture):
    expected = mixture().copy()
    paths = write_inputs(expected[:, 0], expected[:-5000, 1])
    expected[-5000:, 1] = 0
    samples, recording = read_recording(*paths)
    assert_array_equal(samples, expected)
    assert recording.warnings == []


def test_synchronize_clocks_ignores_moving_source(write_inputs, read_recording):
    first, second = simulate_room().T
    moving_source = np.random.default_rng(2).normal(0, 0.03, FRAME_COUNT).astype(np.float32)
    steps = np.arange(FRAME_COUNT)
    delayed_source = np.interp(steps + 20 * np.sin(steps / RATE / 3), steps, moving_source).astype(np.float32)
    assert read_recording(*write_inputs(first + moving_source, second + delayed_source))[1].warnings == []


def test_synchronize_clocks_corrects_offset_without_resampling(write_inputs, read_recording):
    samples, recording = read_recording(*write_inputs(simulate_room()[4000:, 0], -simulate_room()[:, 1]))
    assert_array_equal(samples[4000:], simulate_room()[4000:] * [1, -1])
    assert "starts 0.500 s earlier" in recording.warnings[0]


@pytest.mark.parametrize(("start", "ppm"), [(0, 50), (4000, -200), (60_000, 15), (2000, 400), (2000, -800)])
def test_synchronize_clocks_measures_offset_and_drift(write_inputs, read_recording, tmp_path, start, ppm):
    signals = simulate_room()[:, 0], apply_drift(simulate_room()[:, 1], ppm)[start:]
    _, recording, paths = copy_recording(write_inputs(*signals), tmp_path / "out")
    offset, drift, gaps = get_clocks(recording)[1]
    assert (offset, drift * 1e6, gaps) == (pytest.approx(-start, abs=1), pytest.approx(ppm, abs=0.3), ())
    assert recording.warnings[0].endswith(": corrected.")
    for path, signal in zip(paths, signals, strict=True):
        assert_allclose(read_recording(path)[0][50:-50, 0], signal[50:-50], atol=1e-3)


def test_synchronize_clocks_corrects_drift_within_one_file(write_inputs, tmp_path):
    stereo = np.column_stack([simulate_room()[:, 0], apply_drift(simulate_room()[:, 1], 50)[:FRAME_COUNT]])
    samples, recording, (path,) = copy_recording(write_inputs(stereo), tmp_path / "out.wav")
    assert re.fullmatch(r"channel 2 runs (49.9|50.[01]) ppm faster than channel 1: corrected.", recording.warnings[0])
    assert np.std(samples[: FRAME_COUNT - 99] - simulate_room()[:-99]) < 0.02 * np.std(simulate_room())
    assert_allclose(soundfile.read(path)[0][50:-50], stereo[50:-50], atol=1e-3)


@pytest.mark.parametrize("dropouts", [{1: (90_000, 160)}, {1: (50_000, 4000)}, {0: (130_000, 4000), 1: (60_000, 160)}])
def test_synchronize_clocks_fills_dropouts_reversibly(write_inputs, read_recording, tmp_path, dropouts):
    signals = [drop_samples(signal, *dropouts.get(k, (0, 0))) for k, signal in enumerate(simulate_room().T)]
    samples, recording, paths = copy_recording(write_inputs(*signals), tmp_path / "out")
    assert np.mean(samples == simulate_room()) > 0.98
    for k, (position, frame_count) in dropouts.items():
        assert f"mic{k}.wav dropped {frame_count // 8} ms at 0:{position / RATE:04.1f}"[:-1] in " ".join(
            recording.warnings
        )
    assert len(recording.missing_intervals) == len(dropouts)
    for path, signal in zip(paths, signals, strict=True):
        assert_array_equal(read_recording(path)[0][:, 0], signal)


def test_synchronize_clocks_applies_dropout_to_all_files_of_a_recorder(write_inputs, read_recording):
    first, second = simulate_room().T
    samples, _ = read_recording(
        *write_inputs(drop_samples(first, 80_000, 800), drop_samples(second, 80_000, 800), second)
    )
    assert np.mean(samples == simulate_room()[:, [0, 1, 1]]) > 0.98


def test_synchronize_clocks_finds_shared_dropout_in_file_examined_earlier(write_inputs, read_recording):
    first, second = (drop_samples(signal, 80_000, 800) for signal in simulate_room().T)
    _, recording = read_recording(*write_inputs(first, second[4000:], simulate_room()[:, 1]))
    assert [[gap.frame_count for gap in clock.gaps] for clock in get_clocks(recording)] == [[800], [800], []]
    assert [clock.offset for clock in get_clocks(recording)] == [0, -4000, 0]


def test_synchronize_clocks_ignores_repetition_after_end_of_short_file(write_inputs, read_recording):
    first, second = simulate_room().T
    repeated = np.concatenate([first[:160_000], first[128_000:160_000], first[160_000:]])
    _, recording = read_recording(*write_inputs(repeated, second[96_000:160_000]))
    assert get_clocks(recording) == [Clock(), Clock(offset=-96_000)]


@pytest.mark.parametrize("seed", range(20))
def test_resample_from_reference_inverts_resample_to_reference(audio, seed):
    rng = np.random.default_rng(seed)
    clock = Clock(-float(rng.integers(40_000)))
    for _ in range(3):
        clock = clock.with_gaps([Gap(int(rng.integers(len(audio))), int(rng.integers(1, 5000)))])
    assert_array_equal(
        np.concatenate([*resample_from_reference(resample_to_reference([audio], 2, clock), 2, clock)]), audio
    )


def test_synchronize_clocks_reports_only_the_checked_interval(write_inputs, read_recording):
    unrelated = np.random.default_rng(3).normal(0, 0.05, (40 * RATE, 2))
    first, second = np.concatenate([simulate_room(), unrelated]).T
    (warning,) = read_recording(*write_inputs(first, second[4000:]))[1].warnings
    assert "corrected" not in warning and "in step from 0:00.0 to 0:26" in warning


@pytest.mark.parametrize(("timecodes", "is_locked"), [((7, 7), True), ((7, 8), False), ((0, 0), False)])
def test_synchronize_clocks_locks_files_with_equal_timecodes(tmp_path, read_recording, timecodes, is_locked):
    signals = simulate_room()[160:, 0], simulate_room()[:-200, 1]
    for k, (signal, start) in enumerate(zip(signals, timecodes, strict=True)):
        bext = (bytes(338) + start.to_bytes(8, "little")).ljust(602, b"\0")
        chunk = wav.CHUNK.pack(b"bext", len(bext)) + bext
        write_wav(tmp_path / f"{k}.wav", PcmFormat(RATE, 1, "f32le"), chunk, [signal])
    assert (get_clocks(read_recording(tmp_path / "0.wav", tmp_path / "1.wav")[1]) == [Clock()] * 2) == is_locked


def test_synchronize_clocks_keeps_acoustic_delay_in_files_of_equal_length(write_inputs, read_recording):
    talker = simulate_room(30)
    assert read_recording(*write_inputs(talker[60:, 0], talker[:-60, 1]))[1].warnings == []


def test_synchronize_clocks_gives_files_of_second_recorder_one_clock(write_inputs, read_recording):
    first, second = simulate_room().T
    _, recording = read_recording(*write_inputs(first, apply_drift(second, 100)[3000:], apply_drift(first, 100)[3000:]))
    _, clock, sibling = get_clocks(recording)
    assert clock == sibling
    assert clock.drift == pytest.approx(100e-6, abs=3e-7)


@pytest.mark.parametrize("other", [simulate_room()[::-1, 1], np.zeros(5000), np.ones(1)])
def test_synchronize_clocks_leaves_unrelated_files_unshifted(write_inputs, read_recording, other):
    samples, recording = read_recording(*write_inputs(simulate_room()[:, 0], other))
    assert_array_equal(samples[: len(other), 1], other)
    assert "No common sound" in recording.warnings[0]


def test_synchronize_clocks_uses_highest_rate_and_outputs_keep_input_rates(write_inputs, tmp_path):
    first, second = write_inputs(simulate_room()[:, 0], simulate_room()[:, 1])
    soundfile.write(
        second, 1.5 * np.fft.irfft(np.fft.rfft(simulate_room()[:, 1]), FRAME_COUNT * 3 // 2)[6000:], 12_000, "FLOAT"
    )
    _, recording, paths = copy_recording([first, second], tmp_path / "out")
    assert (recording.rate, "starts 0.500 s later" in recording.warnings[0]) == (12_000, True)
    for source, path in zip([first, second], paths, strict=True):
        (expected, rate), (written, written_rate) = soundfile.read(source), soundfile.read(path)
        assert written_rate == rate
        assert_allclose(written[50:-50], expected[50:-50], atol=1e-3)


def test_synchronize_clocks_ignores_drift_within_max_tdoa(write_inputs):
    stereo = np.column_stack([simulate_room()[:, 0], apply_drift(simulate_room()[:, 1], 50)[:FRAME_COUNT]])
    with open_recording(write_inputs(stereo)) as recording:
        recording.synchronize_clocks(within_file=True, max_tdoa_seconds=0.001)
    assert get_clocks(recording) == [Clock()] * 2


@pytest.mark.parametrize("seconds", [0.1, 2, 2.5, 4])
def test_synchronize_clocks_finds_no_drift_in_short_clip(write_inputs, read_recording, seconds):
    for channels in [0, 0], [0, 1]:
        assert read_recording(*write_inputs(simulate_room()[: round(seconds * RATE), channels]))[1].warnings == []
