import base64
import io
import re

import numpy as np
import pytest
import soundfile
from selenium.webdriver.support.wait import WebDriverWait

from nullsteer.api.quality import QualityEstimator
from nullsteer.config.loading import load_settings
from nullsteer.graph.chunk import OutputChunk
from nullsteer.lab import plots
from nullsteer.lab.report import HtmlReport, find_excerpt_start
from nullsteer.lab.timeline import COLUMN_COUNT, Spectrogram, Timeline

FREQUENCIES = np.linspace(0, 4000, 65)
MARKUP = "<b id=typed>Tom & 'Jerry'</b> {{ 1 + 1 }} $x^$"


def write_report(path, seconds, rate=8000, channels=2, spacing=0.04, level=0.1):
    audio = level * np.random.default_rng(0).standard_normal((round(seconds * rate), channels), np.float32)
    times = np.arange(0, seconds, 0.032)
    delays = np.where(times[:, None] < 1, np.nan, np.linspace(-1e-4, 1e-4, channels)).astype(np.float32)
    chunk = OutputChunk(audio, times, delays, delays, times[:, None] < seconds / np.arange(1, channels + 1), delays > 1)
    estimator = QualityEstimator(rate, range(channels))
    with HtmlReport(
        MARKUP, rate, range(channels), load_settings("offline", overrides={"spacing": spacing}), path.parent
    ) as report:
        for part in chunk, OutputChunk(*(values[:0] for values in chunk)):
            for consumer in estimator, report:
                consumer.add_chunk(part, part.talkers)
        demixing = np.eye(channels, dtype=complex)[..., None].repeat(len(FREQUENCIES), axis=2)
        report.write_page(path, estimator.create_report([(32, 37)], []), FREQUENCIES, demixing, [MARKUP])
    return path


def query_all(browser, selector, expression):
    return browser.execute_script(f"return [...document.querySelectorAll('{selector}')].map(it => {expression})")


@pytest.mark.parametrize(
    ("seconds", "expected_seconds", "options"),
    [
        (40, 30, {}),
        (2, 2, {"rate": 192_000, "channels": 8, "spacing": None}),
        (0, 0.25, {}),
        (0.1, 0.25, {"rate": 44_100, "level": np.nan}),
    ],
)
@pytest.mark.filterwarnings("error")
def test_html_report_renders_and_plays_without_other_resources(browser, tmp_path, seconds, expected_seconds, options):
    browser.get(write_report(tmp_path / "report.html", seconds, **options).as_uri())
    player_count = 2 * options.get("channels", 2)
    query_all(browser, "audio", "void it.play()")
    WebDriverWait(browser, 30, 0.05).until(lambda _: all(query_all(browser, "audio", "it.currentTime > 0")))
    assert query_all(browser, "#passages audio", "it.duration") == pytest.approx(
        [5] * player_count * (seconds > 37), abs=0.15
    )
    assert query_all(browser, "#whole audio", "it.duration") == pytest.approx(
        [expected_seconds] * player_count, abs=0.15
    )
    assert query_all(browser, "img", "it.naturalWidth") == [1500] * (player_count + 3)
    assert set(query_all(browser, "[src], [href]", "(it.src || it.href).slice(0, 5)")) == {"data:"}
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []
    assert browser.get_log("browser") == []
    assert query_all(browser, "h1, .notes p", "it.textContent") == [MARKUP, MARKUP]
    assert query_all(browser, "pre", "it.textContent") == [
        "preset: offline" + "\nspacing: 0.04" * ("spacing" not in options)
    ]
    (text,) = query_all(browser, "body", "it.innerText")
    assert ("hold the 30 s" in text) == (seconds > 30)
    assert seconds < 30 or text.index("Talker 2 speaks for 0:20.0") < text.index("0:32.0 to 0:37.0") < 500


def test_html_report_stays_small_for_a_long_recording(tmp_path):
    assert write_report(tmp_path / "report.html", 600).stat().st_size < 2e6


def test_timeline_keeps_correct_means_over_three_hours():
    timeline = Timeline((2,))
    for times in np.arange(0, 10_800, 0.03).reshape(100, -1):
        timeline.add_values(times, np.column_stack([times, np.where(times < 5000, np.nan, 1)]))
    times, means = timeline.get_means()
    assert COLUMN_COUNT / 2 <= len(times) <= COLUMN_COUNT
    assert means[:-1, 0] == pytest.approx(times[:-1], abs=0.03)
    assert np.isnan(means[times < 4990, 1]).all()
    assert (means[times > 5000, 1] == 1).all()


def test_spectrogram_locates_a_tone_for_any_block_size():
    time = np.arange(48_000) / 48_000
    tone = np.sin(2 * np.pi * 1000 * time) * (np.abs(time - 0.6) < 0.1)
    single, split = Spectrogram(48_000), Spectrogram(48_000)
    single.add_samples(tone)
    for block in np.array_split(tone, 333):
        split.add_samples(block)
    times, powers = split.powers.get_means()
    assert powers == pytest.approx(single.powers.get_means()[1], abs=0.1)
    assert split.frequencies[powers.sum(axis=0).argmax()] == 1000
    assert np.average(times, weights=powers.sum(axis=1)) == pytest.approx(0.6, abs=0.003)


def test_compute_array_response_has_its_null_at_the_source():
    delay = 0.04 * np.sin(np.radians(30)) / 343
    null_filters = np.array(
        [np.ones(len(FREQUENCIES)), -np.exp(-2j * np.pi * FREQUENCIES * delay)]
    )  # delays microphone 2 to match
    axis, angles = plots.DirectionAxis(0.04, np.array([delay])), np.arange(-90, 91)
    assert set(
        angles[plots.compute_array_response(FREQUENCIES, null_filters, axis.to_delay(angles))[1:].argmin(axis=1)]
    ) == {30}
    assert axis.from_delay(np.array(delay)) == pytest.approx(30)


@pytest.mark.parametrize("rate", [8000, 44_100, 192_000])
def test_spectrogram_extends_to_half_the_rate(rate):
    spectrogram, tone_hz = Spectrogram(rate), 0.49 * rate
    spectrogram.add_samples(np.sin(2 * np.pi * tone_hz * np.arange(rate) / rate))
    assert spectrogram.frequencies[spectrogram.powers.get_means()[1].sum(axis=0).argmax()] == pytest.approx(
        tone_hz, rel=0.02
    )
    (axes,) = plots.plot_spectrogram(spectrogram, 1, 1).axes
    assert float(axes.get_yticklabels()[-1].get_text()) == pytest.approx(rate / 2000, abs=0.1)


@pytest.mark.parametrize(("speech", "expected"), [((0, 100), 0), ((60, 70), 40), ((95, 100), 70), ((0, 0), 0)])
def test_find_excerpt_start_covers_the_speech(speech, expected):
    times = np.arange(0.125, 100, 0.25)
    assert find_excerpt_start(times, (speech[0] < times) & (times < speech[1]), 100) == expected


def test_html_report_pairs_a_late_talker_with_their_reference_microphone(tmp_path):
    rate, times = 8000, np.arange(0, 70, 0.032)
    active = np.column_stack([times < 20, times > 60])
    seconds = np.arange(70 * rate)[:, None] / rate
    microphones = np.sin(2 * np.pi * seconds * [300, 500, 700]).astype(np.float32)
    talkers = microphones[:, [0, 2]] * np.hstack([seconds < 20, seconds > 60])
    chunk = OutputChunk(talkers, times, 0.0 * active, 0.0 * active, active, active > 1)
    estimator = QualityEstimator(rate, [0, 2])
    with HtmlReport("", rate, [0, 2], load_settings("offline"), tmp_path) as report:
        for consumer in estimator, report:
            consumer.add_chunk(chunk, microphones)
        report.write_page(
            tmp_path / "a.html", estimator.create_report([], []), FREQUENCIES, np.ones((2, 3, len(FREQUENCIES)))
        )
    section = (tmp_path / "a.html").read_text("utf-8").partition('id="whole"')[2]
    peaks_hz = {}
    for label, data in re.findall(r'aria-label="(.*?)" src="data:audio/mpeg;base64,(.*?)"', section):
        samples, player_rate = soundfile.read(io.BytesIO(base64.b64decode(data)))
        peaks_hz[label] = round(np.abs(np.fft.rfft(samples)).argmax() * player_rate / len(samples))
    expected = {
        "Before: microphone 1": 300,
        "After: talker 1": 300,
        "Before: microphone 3": 700,
        "After: talker 2": 700,
    }
    assert peaks_hz == expected and "Talker 2, from 0:40.0" in section


def test_plot_directivity_shows_weights_where_one_microphone_dominates():
    demixing = np.array([[1, -0.1], [-0.9, 1]], complex)[..., None].repeat(len(FREQUENCIES), axis=2)
    close, distant, _colorbar = plots.plot_directivity(
        FREQUENCIES, demixing, plots.DirectionAxis(0.04, np.zeros(1))
    ).axes
    assert [line.get_ydata().mean() for line in close.lines] == pytest.approx([0, -20])
    assert not distant.lines and distant.collections[0].get_array().min() < -20
