"""`nullsteer monitor` in Chromium, against `nullsteer live` on a mock audio device."""

import asyncio
import http.client
import math
import signal
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp
import numpy as np
import pytest
import soundfile
from live.rigs import NULLSTEER, RATE, AlsaRig, Pcm, make_speech
from live.rigs import wait_until as wait_until
from scipy.signal import correlate
from selenium.webdriver import ActionChains

from nullsteer.monitor.relay import MAX_PENDING_CHUNKS
from nullsteer.monitor.server import MAX_PAGES

MARKUP = "<img id=injected src=x> & 'Tom'"
DEVICE = Pcm(0, 0, MARKUP, "USB Audio", 2, 2)
MICROPHONE_SIGNALS = make_speech(5)  # talkers at -40° and 50°
TONE_HZ = 6000  # on microphone 1 only
MICROPHONE_SIGNALS[:, 0] += 0.003 * np.sin(2 * np.pi * TONE_HZ / RATE * np.arange(len(MICROPHONE_SIGNALS)))
TIMEOUT_SECONDS = 30
# Adds an analyser to whatever the page connects to the loudspeaker.
AUDIO_TAP = """
const connect = AudioNode.prototype.connect;
AudioNode.prototype.connect = function (target, ...rest) {
  if (target === this.context.destination) connect.call(this, window.tap ??= new AnalyserNode(this.context));
  return connect.call(this, target, ...rest);
};"""


def start_monitor(rig, *arguments):
    """Return the process and its URL. It reads the thermal zones in the rig's directory."""
    program = (
        "from nullsteer.live import host as module; from nullsteer.cli import main;"
        f"module.THERMAL_DIRECTORY = module.Path({str(rig.directory)!r}); main()"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    process = rig.spawn_process(sys.executable, "-c", program, "monitor", "--port", 0, *arguments, **pipes)
    return process, process.stdout.readline().strip()


@pytest.fixture(scope="module")
def rig():
    with tempfile.TemporaryDirectory() as directory, AlsaRig(Path(directory)) as rig:
        rig.set_devices(DEVICE)
        rig.set_input(MICROPHONE_SIGNALS)
        (rig.directory / "thermal_zone0").mkdir()
        (rig.directory / "thermal_zone0/temp").write_text("61000\n")
        yield rig


@pytest.fixture(scope="module")
def live(rig):
    return rig.start_live("--input", "Tom", "--spacing", "6cm", "--record", rig.directory / "talkers.wav")


@pytest.fixture(scope="module")
def url(rig, live):
    process, url = start_monitor(rig)
    live.wait_for_status()
    yield url
    process.terminate()
    assert "Traceback" not in process.communicate()[1]


class Page:
    def __init__(self, browser, url):
        self.browser = browser
        browser.get_log("browser")  # discards the earlier entries
        browser.get(url)

    def evaluate(self, selector, expression):
        script = f"const it = document.querySelector(arguments[0]); return it && {expression}"
        return self.browser.execute_script(script, selector)

    def wait_for_text(self, selector, expected):
        wait_until(lambda: expected in (self.evaluate(selector, "it.textContent") or ""), TIMEOUT_SECONDS)

    def wait_for_element(self, selector):
        return wait_until(lambda: self.browser.find_elements("css selector", selector), TIMEOUT_SECONDS)[0]

    def click(self, selector):
        ActionChains(self.browser, duration=0).click(self.wait_for_element(selector)).perform()

    def click_label(self, text):
        label = self.browser.find_element("xpath", f"//*[@id='polar']/*[text()='{text}']")
        ActionChains(self.browser, duration=0).click(label).perform()

    def read_playback(self):
        script = "const samples = new Float32Array(2048); tap.getFloatTimeDomainData(samples); return [...samples]"
        return np.array(self.browser.execute_script(script))


@pytest.fixture
def page(live, browser, url):
    """The order of the fixtures lets `nullsteer live` and Chromium start concurrently."""
    browser.set_window_size(1200, 900)
    page = Page(browser, url)
    page.wait_for_text("#talker-2 .detail", "dB")
    yield page
    browser.get("about:blank")


def contains_excerpt(samples, excerpt):
    """Whether `excerpt` is audible and occurs in `samples`, apart from 16-bit quantization."""
    samples = samples.astype(float)
    energies = np.cumsum(np.append(0, samples**2))
    distances = energies[len(excerpt) :] - energies[: -len(excerpt)] - 2 * correlate(samples, excerpt, "valid")
    return excerpt.std() > 1e-3 and np.abs(samples[distances.argmin() :][: len(excerpt)] - excerpt).max() < 1e-4


def test_page_shows_talkers_spectrograms_and_metrics_and_fits_a_phone(page, url):
    assert MARKUP in page.evaluate("#device", "it.textContent") and not page.evaluate("#injected", "true")
    page.wait_for_element(".channel.active")

    def get_marker_degrees(talker):
        """Clockwise from the top of the screen."""
        x, y = page.evaluate(f"[data-talker='{talker}']", "['e', 'f'].map(k => it.transform.baseVal[0].matrix[k])")
        return math.degrees(math.atan2(x, -y))

    wait_until(lambda: sorted(map(get_marker_degrees, (1, 2))) == pytest.approx([-40, 50], abs=12), TIMEOUT_SECONDS)
    assert page.evaluate(".trail", "it.getAttribute('d')")
    assert 0 < page.evaluate("#microphone-1 progress", "it.value") < 1

    def get_peak_frequency():
        """Of the persistent components above 4 kHz in the spectrogram's last 20 columns."""
        pixels = page.evaluate("#microphone-1 canvas", "[...it.getContext('2d').getImageData(230, 0, 20, 171).data]")
        brightness = np.reshape(pixels, (171, 20, 4))[..., :3].sum(2).min(1)
        return np.linspace(8000, 0, 171)[brightness[:85].argmax()]

    wait_until(lambda: get_peak_frequency() == pytest.approx(TONE_HZ, abs=50), TIMEOUT_SECONDS)
    for chart, expected in {"load": "learner", "xruns": "in total", "delay": "ms", "temperature": "61 °C"}.items():
        page.wait_for_text(f"#{chart} output", expected)
        page.wait_for_element(f"#{chart} path[d*=L]")
    resources = page.browser.execute_script("return performance.getEntriesByType('resource').map(it => it.name)")
    assert resources and all(resource.startswith(url) for resource in resources)
    assert [entry for entry in page.browser.get_log("browser") if entry["level"] == "SEVERE"] == []

    metrics = {"width": 320, "height": 640, "deviceScaleFactor": 1, "mobile": True}
    page.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    width = page.evaluate("html", "it.scrollWidth")
    page.browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    assert width == 320


def test_page_plays_the_samples_of_each_channel(page, rig):
    def read_talker(index):
        return soundfile.read(rig.directory / "talkers.wav")[0][:, index]

    page.browser.execute_script(AUDIO_TAP)
    for index in range(2):
        page.click(f"#microphone-{index + 1} .listen")
        wait_until(lambda k=index: contains_excerpt(MICROPHONE_SIGNALS[:, k], page.read_playback()), TIMEOUT_SECONDS)
        page.click(f"#talker-{index + 1} .listen")
        excerpts = []

        def is_talker_playing(index=index, excerpts=excerpts):
            excerpts.append(page.read_playback())  # the recording lags, so earlier excerpts are tried again
            return contains_excerpt(read_talker(index), excerpts[len(excerpts) // 2])

        wait_until(is_talker_playing, TIMEOUT_SECONDS)
    page.click("#talker-2 .listen")
    page.wait_for_element("#talker-2 .listen[aria-pressed=false]")
    wait_until(lambda: np.abs(page.read_playback()).max() < 1e-9, TIMEOUT_SECONDS)


def test_page_clicks_send_controls(page, rig):
    page.click("#talker-2 .choose")
    page.wait_for_text("#output", "talker 2")
    page.click("[data-talker='1'][display=inline]")
    page.wait_for_element("#talker-1 .choose[aria-pressed=true]")
    page.click_label("-60°")
    page.wait_for_text("#output", "toward -60°")
    for button in "bypass", "freeze":
        page.click(f"#{button}")
        page.wait_for_element(f"#{button}[aria-pressed=true]")
    assert rig.send_control("status")["controls"] == {"talker": None, "toward": -60, "frozen": True, "bypassed": True}
    page.click("#reset")
    page.browser.switch_to.alert.accept()
    page.wait_for_element("#freeze[aria-pressed=false]")  # a reset resumes adaptation
    page.click("#bypass")
    page.wait_for_element("#bypass[aria-pressed=false]")
    page.click("#all")
    page.wait_for_text("#output", "all talkers")


def test_page_reports_an_absent_server_and_reconnects(browser, alsa, rig, url):
    socket_path = alsa.directory / "<i>"
    monitor, second_url = start_monitor(alsa, "--socket", socket_path)
    assert urlsplit(second_url).path != urlsplit(url).path, "each start has a new token"
    page = Page(browser, second_url)
    page.wait_for_text("#problem", f"no server listens at {socket_path}")
    page.wait_for_text("#temperature output", "no sensor")
    (array_path := alsa.directory / "array.csv").write_text("0,0\n0,0.06\n")
    live = alsa.start_live("--input", "Tom", "--array", array_path, "--talker", 1, "--socket", socket_path)
    page.wait_for_text("#state", "waiting")
    alsa.set_devices(DEVICE)
    live.wait_for_status()
    page.wait_for_text("#state", "running")
    page.wait_for_text("#talker-2 .detail", "dB")
    # The page is still growing, so a click can miss.
    wait_until(lambda: page.click("#all") or "only one output" in page.evaluate("#error", "it.textContent"))
    page.click_label("270°")
    page.wait_for_text("#output", "toward 270°")
    live.process.kill()
    page.wait_for_text("#state", "box is away")
    socket_path.unlink()
    socket_path.symlink_to(rig.environment["NULLSTEER_SOCKET"])  # faster than starting another process
    page.wait_for_text("#polar", "-90°")  # from the header of the new audio stream
    page.wait_for_text("#state", "running")
    monitor.terminate()
    page.wait_for_text("#state", "disconnected")
    assert "Traceback" not in monitor.communicate()[1] and monitor.returncode == 128 + signal.SIGTERM


@pytest.mark.parametrize("resource", ["", "main.js", "websocket"])
def test_server_checks_token_host_and_origin(url, resource):
    address = urlsplit(url)
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
    upgrade["Sec-WebSocket-Key"] = "A" * 22 + "=="

    def get_status_code(prefix=address.path, **headers):
        with closing(http.client.HTTPConnection(address.netloc)) as connection:
            connection.request("GET", prefix + resource, headers=headers | (upgrade if resource == "websocket" else {}))
            return connection.getresponse().status

    expected = 101 if resource == "websocket" else 200
    assert get_status_code() == get_status_code(Host="localhost:9000", Origin="http://localhost:9000") == expected
    for prefix in "/", address.path[:-2] + "/", "/%C3%A9%FF/":
        assert get_status_code(prefix) == 403
    for host in "example.com", "localhost.example.com", f"example.com:{address.port}":
        assert get_status_code(Host=host, Origin=f"http://{host}") == 403
    for origin in "http://example.com", "null", f"http://127.0.0.1:{address.port + 1}":
        assert get_status_code(Origin=origin) == 403
    assert get_status_code(address.path + "..%2Fserver.py") == 404


def test_server_binds_loopback_only_and_reports_a_port_in_use(url, rig):
    port = urlsplit(url).port
    rows = [line.split() for path in Path("/proc/net").glob("tcp*") for line in path.read_text().splitlines()]
    listeners = [address for _, address, _, state, *_ in rows if state == "0A" and address.endswith(f":{port:04X}")]
    assert listeners == [f"0100007F:{port:04X}"]
    result = rig.run_command(NULLSTEER, "monitor", "--port", port)
    expected = f"nullsteer: cannot listen on 127.0.0.1:{port} (Address already in use): choose another --port\n"
    assert (result.returncode, result.stderr) == (4, expected)


def test_relay_rejects_bad_requests_and_bounds_chunks_and_pages(url):
    async def check_relay(session, websocket_url):
        websocket = await session.ws_connect(websocket_url)
        for request in "{", '{"command": "audio"}', '{"command": "toward"}', '{"command": "talker", "value": 3}':
            await websocket.send_str(request)
        chunk_count = error_count = idle_count = 0
        while idle_count < 5 or error_count < 4:
            message = await websocket.receive()
            is_chunk = message.type == aiohttp.WSMsgType.BINARY
            chunk_count += is_chunk
            error_count += not is_chunk and message.json()["event"] == "error"
            idle_count += chunk_count >= MAX_PENDING_CHUNKS
        assert chunk_count == MAX_PENDING_CHUNKS, "none was acknowledged"
        websockets = [await session.ws_connect(websocket_url) for _ in range(MAX_PAGES)]
        assert "close one" in (await websockets[-1].receive()).extra

    async def run_client():
        async with asyncio.timeout(TIMEOUT_SECONDS), aiohttp.ClientSession() as session:
            await check_relay(session, url + "websocket")

    asyncio.run(run_client())


def test_control_channels_pipes_microphones_and_talkers(url, rig):
    reader = rig.spawn_process(NULLSTEER, "control", "channels", "--raw-output", stdout=subprocess.PIPE)
    samples = np.frombuffer(reader.stdout.read(4 * RATE), "<i2").reshape(-1, 4) / 2**15
    assert contains_excerpt(np.tile(MICROPHONE_SIGNALS[:, 1], 2), samples[:, 1])


def test_monitor_names_its_missing_extra(bare_rig):
    program = "import sys; sys.modules['aiohttp'] = None; from nullsteer.cli import main; main()"
    result = bare_rig.run_command(sys.executable, "-c", program, "monitor")
    assert result.returncode == 6 and "pip install '.[monitor]'" in result.stderr
