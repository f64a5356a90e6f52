import pytest

from nullsteer.config.limits import MAX_CONFIG_BYTES
from nullsteer.config.loading import format_settings, load_settings, parse_assignments, read_presets
from nullsteer.errors import SettingsError

TEXT = "# café\npreset: blockwise\nspacing: 0.04\nchannels: [2, 1]\ncrosstalk:\n  floor: 0.25\n"


@pytest.fixture
def load_config(tmp_path):
    def load_config(content, *assignments, preset=None):
        path = tmp_path / "mine.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_settings(preset, path, parse_assignments(assignments))

    return load_config


@pytest.mark.parametrize("name", read_presets())
def test_format_settings_round_trips_over_any_preset(load_config, name):
    settings = load_settings(name)
    assert load_config(format_settings(settings), preset="online-ica") == settings


def test_load_settings_prefers_flags_to_the_file_to_its_preset(load_config):
    settings = load_config(TEXT, "spacing=0.1")
    assert (settings.spacing, settings.channels, settings.crosstalk.floor) == (0.1, (2, 1), 0.25)
    assert settings.crosstalk.frame_ms == load_settings("blockwise").crosstalk.frame_ms
    assert load_config(TEXT, preset="live").learner == "tracker"


@pytest.mark.parametrize(
    "variant",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("0.25", ".25"),
        TEXT.replace("0.25", "+0.25"),
        TEXT.replace("0.25", "'25e-2'"),
        TEXT.replace("[2, 1]", "2,1"),
        TEXT.replace(":\n  floor", ".floor"),
        TEXT + "fir:\n  # steps: 3\n",
    ],
)
def test_load_settings_accepts_common_encodings_and_notations(load_config, variant):
    assert load_config(variant) == load_config(TEXT)


@pytest.mark.parametrize("text", ["0.04", ".04", "0,04", "4cm", "4 CM", "40mm", "0.04 m", "4e-2"])
def test_load_settings_parses_spacing_with_any_unit(load_config, text):
    assert load_config(f"spacing: {text}").spacing == pytest.approx(0.04)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        *((f"spacing: {text}", "metres.*4cm") for text in ["4", "0", "-0.04", "4 feet", ".nan", "[4]"]),
        ("preset: LIVE", "did you mean live"),
        ("gaet: true", "did you mean gate"),
        ("floor: 0.1", "did you mean crosstalk.floor"),
        ("crosstalk:\n  flor: 0.1", "crosstalk.flor: did you mean crosstalk.floor"),
        ("learner: Tracker", "did you mean tracker"),
        ("crosstalk.floor: 2", "crosstalk.floor.*<= 1"),
        ("crosstalk.floor: 0,2", "decimal point"),
        ("frame_ms: 128ms", "no unit"),
        ("frame_ms: 1:30", "frame_ms"),
        ("frame_ms: 5000", "frame_ms.*1024"),
        ("crosstalk: off", "crosstalk.*indented"),
        ("channels: 1,1", "different channels"),
        ("gate: true\ngate: false", "line 2.*once"),
        ("gate: !!bool maybe", "no tags"),
        ("gate: &a true\nhold_back: *a", "no aliases"),
        ("crosstalk:\n\tfloor: 0", "line 2.*not tabs"),
        ("gate:\xa0true\nspacing: 0.04", "plain space"),
        ("```yaml\ngate: true\n```", "remove"),
        ("gate=true", "key: value"),
        (TEXT.encode("latin-1"), "UTF-8"),
        pytest.param("gate: " + "[" * 5000, "levels deep", id="deep"),
        pytest.param("#" * (MAX_CONFIG_BYTES + 1), "over the limit", id="large"),
    ],
)
def test_load_settings_rejects_an_invalid_file(load_config, content, message):
    with pytest.raises(SettingsError, match=message):
        load_config(content)


def test_load_settings_rejects_a_missing_file_and_a_missing_value(tmp_path):
    with pytest.raises(SettingsError, match="cannot read"):
        load_settings(file=tmp_path / "missing.yaml")
    with pytest.raises(SettingsError, match="KEY=VALUE"):
        parse_assignments(["gate"])


RESPEAKER = ((0.0226, 0.0226, 0), (-0.0226, 0.0226, 0), (-0.0226, -0.0226, 0), (0.0226, -0.0226, 0))
SQUARE = ((-0.032, 0, 0), (0, -0.032, 0), (0.032, 0, 0), (0, 0.032, 0))


@pytest.mark.parametrize(
    ("flags", "positions", "channels", "reference"),
    [
        ({}, RESPEAKER, (2, 3, 4, 5), (6,)),
        ({"channels": "5,3"}, (RESPEAKER[3], RESPEAKER[1]), (5, 3), (6,)),
        ({"channels": "1,2,3,4"}, RESPEAKER, (1, 2, 3, 4), None),
        ({"reference": 7}, RESPEAKER, (2, 3, 4, 5), (7,)),
    ],
)
def test_load_settings_applies_a_named_arrays_channel_map(load_config, flags, positions, channels, reference):
    settings = load_settings(overrides={"array": "ReSpeaker-USB", "state": "a: #b", "toward": -30} | flags)
    assert (settings.array, settings.channels, settings.reference) == (positions, channels, reference)
    assert load_config(format_settings(settings)) == settings


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yaml", "microphones:\n- [-0.032, 0]\n- [0, -32mm]\n- [3.2 cm, 0, 0]\n- [0, .032]\n"),
        ("a.json", "[[-0.032, 0], [0, -0.032], [3.2e-2, 0], [0, 0.032]]"),
        ("a.csv", '\ufeff"X","Y",\r\n-0.032,0,\r\n0, -0.032,\r\n0.032,0,\r\n0,0.032,\r\n,,\r\n'),
        ("a.csv", "x;y;z\n-0,032;0;0\n0;−0,032;0\n0,032;0;0\n0;0,032;0\n"),
        ("a.csv", "mic,y,x,note\n1,0,-32 mm,at the back\n2,-0.032,0\n3,0,0.032\n4,0.032,0\n"),
        ("a.txt", "# metres\n -3.2e-02  0.0e+00\n0\t-0.032\n\n+0.032 0 # front\n0 0.032"),
    ],
)
def test_load_settings_reads_an_array_file_relative_to_the_config(load_config, tmp_path, name, text):
    (tmp_path / name).write_text(text, "utf-8")
    settings = load_config(f"array: {name}\nstate: seats.json")
    assert (settings.array, settings.channels, settings.state) == (SQUARE, None, str(tmp_path / "seats.json"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("array: respeaker", "neither a file nor one of respeaker-usb"),
        ("array: [[0, 0]]", "2 to 8 microphones"),
        ("array: [[-32, 0], [32, 0]]", "64 m apart.*unit"),
        ("array: [[0, 0], [0.1, 0], [0, 0]]", "1 and 3 are 0 m apart"),
        ("array: [[0, 0], [0.1, left]]", "not a position"),
        ("array: [[0, 0, 0], [0, 0, 0.1]]", "no azimuth"),
        ("array: {mics: []}", "expected microphones"),
        ("array: {microphones: [[0, 0], [0, 0.1]], channels: [1, 2, 3]}", "3 channels for 2 microphones"),
        ("toward: 90", "add --array"),
        ("spacing: 4cm\ntoward: .nan", "toward"),
    ],
)
def test_load_settings_rejects_an_invalid_array(load_config, content, message):
    with pytest.raises(SettingsError, match=message):
        load_config(content)
