import tempfile
from pathlib import Path

import pytest
from live.rigs import AlsaRig, JackRig, PipeWireRig, PulseRig, Rig


def open_rig(rig_class):
    with (
        tempfile.TemporaryDirectory() as directory,
        rig_class(Path(directory)) as rig,
    ):  # tmp_path is too long for a socket
        yield rig


@pytest.fixture
def bare_rig():
    yield from open_rig(Rig)


@pytest.fixture
def jack():
    for rig in open_rig(JackRig):
        rig.start_server()
        yield rig


@pytest.fixture
def pulse():
    """The test starts the server."""
    yield from open_rig(PulseRig)


@pytest.fixture(params=[PulseRig, PipeWireRig], ids=["PulseAudio", "PipeWire"])
def sound_server(request):
    for rig in open_rig(request.param):
        rig.start_server()
        yield rig


@pytest.fixture
def alsa():
    yield from open_rig(AlsaRig)
