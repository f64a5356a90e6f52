import numpy as np
import pytest
import soundfile
from scipy.signal import coherence, correlate, resample_poly
from typer.testing import CliRunner

from nullsteer import sounds
from nullsteer.cli import build_app
from nullsteer.errors import InputError, NullsteerError, OutputError, SettingsError
from nullsteer.lab.scene import Array, Room, Scene, Talker, read_scene
from nullsteer.lab.si_sdr import si_sdr
from nullsteer.lab.simulate import simulate, simulate_file

RATE = 16_000
ANECHOIC = Room(rt60=0)
NOISE = np.random.default_rng(0).standard_normal(3 * RATE)


def estimate_angle(pair, spacing):
    first, second = resample_poly(pair, 16, 1).T
    lag = (correlate(first, second).argmax() - len(pair) * 16 + 1) / (16 * RATE)
    return np.degrees(np.arcsin(lag * 343 / spacing))


def get_level_db(audio):
    return 20 * np.log10(audio.std())


@pytest.mark.parametrize("angle", [-50, 0, 20])
def test_simulate_delays_microphone_1_for_a_positive_angle(angle):
    mixture, _ = simulate(Scene([Talker(angle)], ANECHOIC, Array(0.1), seconds=0.5), [NOISE])
    assert estimate_angle(mixture, 0.1) == pytest.approx(angle, abs=1)


def test_simulate_follows_a_path_at_a_constant_level():
    scene = Scene([Talker(path=[(0.5, -20), (1.5, 20), (2.5, -20)])], ANECHOIC, Array(0.1), seconds=3)
    frames = simulate(scene, [NOISE]).mixture[800:-800].reshape(-1, 1600, 2)
    assert [estimate_angle(frames[k], 0.1) for k in (1, 9, 14, 19, 27)] == pytest.approx([-20, 0, 19, 0, -20], abs=2)
    assert np.ptp([get_level_db(frame) for frame in frames]) < 1.2


def test_simulate_applies_levels_intervals_and_hiss():
    talkers = [Talker(-30), Talker(30, distance=2, level=-6, speaks=[(1, 2)])]
    mixture, images = simulate(Scene(talkers, seconds=3, hiss=-30), [NOISE, NOISE[::-1]])
    assert (mixture.shape, images.shape) == ((3 * RATE, 2), (3 * RATE, 2, 2))
    assert get_level_db(images[RATE : 2 * RATE, 1]) - get_level_db(images[:, 0]) == pytest.approx(-6, abs=0.3)
    assert np.abs(images[:RATE, 1]).max() < 1e-7
    assert get_level_db(mixture - images.sum(axis=1)) - get_level_db(mixture) == pytest.approx(-30, abs=0.1)


def test_simulate_matches_rt60():
    impulse = np.eye(1, RATE)[0]
    response = simulate(Scene([Talker(20)], Room(rt60=0.3), seconds=1), [impulse]).images[:, 0, 0].astype(float)
    remaining = np.cumsum(response[::-1] ** 2)[::-1] / np.sum(response**2)
    assert 3 * np.sum((remaining < 10**-0.5) & (remaining > 10**-2.5)) / RATE == pytest.approx(0.3, rel=0.25)


def test_simulate_gives_an_xy_pair_only_level_differences():
    left, right = simulate(Scene([Talker(-45)], ANECHOIC, Array(xy=90), seconds=1, hiss=None), [NOISE]).mixture.T
    assert get_level_db(left) - get_level_db(right) == pytest.approx(6, abs=0.1)
    assert si_sdr(left, right) > 40


def test_simulate_adds_diffuse_seeded_noise():
    scene = Scene([Talker(0)], ANECHOIC, Array(positions=[(0, 0, 0), (0.1, 0, 0), (0, 0, 0.2)]), hiss=None, noise=-10)
    mixture, images = simulate(scene, [NOISE])
    noise = mixture - images[:, 0]
    assert get_level_db(noise) - get_level_db(images) == pytest.approx(-10, abs=0.1)
    frequencies, measured = coherence(noise[:, 0], noise[:, 1], RATE)
    assert measured == pytest.approx(np.sinc(2 * frequencies * 0.1 / 343) ** 2, abs=0.08)
    assert np.array_equal(mixture, simulate(scene, [NOISE]).mixture)


def test_simulate_offsets_a_reused_voice():
    images = simulate(Scene([Talker(np.float64(0))] * 4, ANECHOIC, seconds=2)).images
    assert si_sdr(images[:, 0, 0], images[:, 3, 0]) < -15


def test_simulate_resamples_a_voice_file_relative_to_the_scene(tmp_path):
    soundfile.write(tmp_path / "tone.wav", 0.5 * np.sin(2 * np.pi * 1000 * np.arange(22050) / 44100), 44100)
    (tmp_path / "scene.yaml").write_text("seconds: 1\ntalkers: [{angle: 0, voice: tone.wav}]")
    mixture, _ = simulate(read_scene(tmp_path / "scene.yaml"))
    assert np.abs(np.fft.rfft(mixture[:, 0])).argmax() == 1000


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "talkers"),
        ("talkers: [{angel: 0}]", r"did you mean talkers\[0\].angle"),
        ("talkers: [{angle: nan}]", "angle"),
        ("talkers: [{level: 0}]", "either an angle or a path"),
        ("talkers: [{angle: 0, distance: 5}]", "talker 1 at 0° .* outside the room"),
        ("talkers: [{path: [[0, 0], [1, 180]], distance: 2}]", "outside the room"),
        ("talkers: [{path: [[2, 0], [1, 10]]}]", "times increase"),
        ("talkers: [{path: [[0, 400]]}]", "180"),
        ("talkers: [{angle: 0, speaks: [[2, 1]]}]", "end after its start"),
        ("talkers: [{angle: 0, speaks: [[30, 40]]}]", "nobody speaks"),
        ("talkers: [{angle: 0, voice: jon}]", "no voice .*jon: .* john"),
        ("talkers: [{angle: 90, distance: 0.5}]\narray: {spacing: 1}", "on top of a microphone"),
        ("talkers: [{angle: 0}]\narray: {spacing: 4cm}", "no unit"),
        ("talkers: [{angle: 0}]\narray: {spacing: 2, count: 4}", "microphone 1 .* outside the room"),
        ("talkers: [{angle: 0}]\narray: {xy: 90, count: 3}", "two microphones"),
        ("talkers: [{angle: 0}]\nroom: {rt60: 0.01}", "raise it"),
        ("talkers: [{angle: 0}]\nroom: {rt60: 2}", "too long"),
        ("talkers: [{angle: 0}]\nseconds: 3600\nrate: 96000", "seconds=3600 .* at most 1302.1"),
    ],
)
def test_simulate_file_rejects_an_invalid_scene_and_writes_nothing(tmp_path, text, message):
    (tmp_path / "scene.yaml").write_text(text)
    with pytest.raises(NullsteerError, match=message):
        simulate_file(tmp_path / "scene.yaml", tmp_path, force=False)
    assert [path.name for path in tmp_path.iterdir()] == ["scene.yaml"]


def test_simulate_validates_python_arguments():
    with pytest.raises(SettingsError, match="rate"):
        simulate(Scene([Talker(0)], rate=16))
    with pytest.raises(InputError, match="not mono"):
        simulate(Scene([Talker(0)]), [np.ones((100, 2))])


def test_simulate_command_runs_the_example_and_does_not_overwrite(tmp_path):
    scene, run = tmp_path / "scene.yaml", lambda *args: CliRunner().invoke(build_app(), ["simulate", *map(str, args)])
    scene.write_bytes(run("--example").stdout_bytes)
    mixture, *images = (soundfile.read(path)[0] for path in run(scene).stdout.splitlines())
    assert mixture.shape == (20 * RATE, 2)
    assert si_sdr(sum(images)[:, 0], mixture[:, 0]) == pytest.approx(40, abs=0.5)
    assert isinstance(run(scene).exception, OutputError)
    scene.write_text("seconds: 1\ntalkers: [{angle: 0}, {angle: 30}]")
    assert run(scene, "--force").exit_code == 0
    scene.write_text("seconds: 1\ntalkers: [{angle: 0}]")
    assert "talker-2.wav would pass for" in str(run(scene, "--force").exception)


def test_load_demo_recording_and_voices_have_the_expected_formats():
    assert all(soundfile.info(path).duration >= 24 for path in sounds.VOICES.values())
    mixture, references, rate = sounds.load_demo_recording()
    assert (mixture.shape, references.shape, rate) == ((14 * RATE, 2), (14 * RATE, 2), RATE)
    for k in range(2):
        assert si_sdr(references[:, k], mixture[:, k]) == pytest.approx(0, abs=1.5)
