"""`nullsteer control`, and programs that speak its protocol, against `nullsteer live` on a mock device."""

import fcntl
import json
import os
import pty
import signal
import socket
import stat
import subprocess

import numpy as np
import pytest
from live.rigs import NULLSTEER, TIMEOUT_SECONDS, Pcm, make_speech, wait_until

from nullsteer.live.control_server import MAX_CONNECTIONS

CARD = Pcm(0, 0, "Card", "USB Audio", 2, 2)
DEFAULT_CONTROLS = {"talker": None, "toward": None, "frozen": False, "bypassed": False}


@pytest.fixture
def live(alsa):
    alsa.set_devices(CARD)
    alsa.set_input(np.pad(make_speech(4), [(0, 30_000), (0, 0)]))  # with a pause, so that the talkers stop and start
    live = alsa.start_live("--input", "card", "--spacing", "4cm", "--output-rate", 16_000)
    live.wait_for_status()
    return live


def connect_client(rig):
    connection = rig.enter_context(socket.socket(socket.AF_UNIX))
    connection.settimeout(60)
    connection.connect(rig.environment["NULLSTEER_SOCKET"])
    return connection, rig.enter_context(connection.makefile("rb"))


def send_line(client, line):
    client[0].sendall(line + b"\n")
    return json.loads(client[1].readline())


def test_control_applies_every_command_and_live_ignores_sighup(alsa, live):
    live.process.send_signal(signal.SIGHUP)
    expected = dict(DEFAULT_CONTROLS)
    for command, change in [
        ("status", {}),
        ("talker 2", {"talker": 2}),
        ("toward -30", {"talker": None, "toward": -30}),
        ("talker all", {"toward": None}),
        ("freeze", {"frozen": True}),
        ("bypass", {"bypassed": True}),
        ("thaw", {"frozen": False}),
        ("resume", {"bypassed": False}),
        ("reset", {}),
    ]:
        expected |= change
        assert alsa.send_control(*command.split())["controls"] == expected
    for command, expected_text in [
        ("talker 3", "1 to 2"),
        ("toward", "degrees"),
        ("toward nan", "degrees"),
        ("go", "one of"),
    ]:
        result = alsa.run_command(NULLSTEER, "control", *command.split())
        assert result.returncode == 2 and expected_text in result.stderr
    assert live.stop_process()["controls"] == DEFAULT_CONTROLS
    result = alsa.run_command(NULLSTEER, "control", "status")
    assert result.returncode == 5 and "no server listens" in result.stderr


def test_control_server_rejects_bad_requests_and_excess_connections(alsa, live):
    client = connect_client(alsa)
    for line in [
        *(b"", b"status", b"[]", b'"\xff"', b"[" * 1000, b'{"command": "%s"}' % (b"x" * 900)),
        *(b'{"command": "talker", "value": %s}' % value for value in (b"0", b"1.5", b"true", b"null", b"9" * 30)),
        *(b'{"command": "toward", "value": %s}' % value for value in (b"1e999", b"400", b'"all"', b"NaN")),
        b'{"command": "freeze", "value": 1}',
    ]:
        assert 0 < len(send_line(client, line)["error"]) <= 200, line
    assert send_line(client, b'{"command": "status"}\r')["controls"] == DEFAULT_CONTROLS
    assert "at most 1024 bytes" in send_line(client, b" " * 5000)["error"]

    clients = [connect_client(alsa) for _ in range(MAX_CONNECTIONS - 1)]
    assert all("controls" in send_line(client, b'{"command": "status"}') for client in clients)
    assert "controls" in send_line(connect_client(alsa), b'{"command": "status"}')
    assert "connections are open already" in alsa.run_command(NULLSTEER, "control", "status").stderr
    assert len(live.log_lines) == 2, "only the notice that nothing is played, and `running`"


def test_control_server_tolerates_readers_that_stall_or_disconnect(alsa, live):
    stalled, disconnecting = connect_client(alsa), connect_client(alsa)
    assert send_line(stalled, b'{"command": "audio"}') == {
        "event": "audio",
        "rate": 16_000,
        "channels": 2,
        "encoding": "s16le",
    }
    send_line(disconnecting, b'{"command": "events"}')
    disconnecting[0].shutdown(socket.SHUT_RDWR)
    alsa.send_control("talker", 2)
    audio, events = (
        alsa.spawn_process(NULLSTEER, "control", name, stdout=subprocess.PIPE) for name in ("audio", "events")
    )
    header, samples = audio.stdout.read(44), np.frombuffer(audio.stdout.read(4 * 32_000), "<i2").reshape(-1, 2)
    assert header[:4] == b"RIFF" and int.from_bytes(header[24:28], "little") == 16_000
    assert samples.any() and (samples[:, 0] == samples[:, 1]).all()
    wait_until(lambda: json.loads(events.stdout.readline())["event"] in ("start", "stop"))
    assert live.stop_process()["xruns"] == 0
    assert [client.communicate(timeout=TIMEOUT_SECONDS) and client.returncode for client in (audio, events)] == [5, 5]


def test_control_server_makes_the_default_socket_private_replaces_a_stale_one_and_keeps_a_used_one(alsa):
    del alsa.environment["NULLSTEER_SOCKET"]
    path = alsa.directory / "nullsteer/control"
    killed = alsa.start_live("--input", "card")
    killed.wait_for_status("waiting")
    killed.process.kill()
    killed.process.wait()
    first = alsa.start_live("--input", "card")
    first.wait_for_status("waiting")
    assert [stat.S_IMODE(component.stat().st_mode) for component in (path.parent, path)] == [0o700, 0o600]

    second = alsa.start_live("--input", "other")
    second.wait_for_status("waiting")
    second.stop_process()
    assert "another process listens" in second.log_lines[0]
    assert "'card'" in alsa.send_control("talker", 2)["problem"]
    alsa.set_devices(CARD)
    assert first.wait_for_status()["chosen"] == 2, "a control sent before the device appeared applies"


def test_control_server_never_replaces_a_regular_file(alsa):
    (existing_path := alsa.directory / "notes").write_text("mine")
    result = alsa.run_command(NULLSTEER, "live", "--socket", existing_path)
    assert (result.returncode, existing_path.read_text()) == (4, "mine")


def test_live_outlives_its_terminal(alsa):
    alsa.set_devices(CARD)
    reader, writer = pty.openpty()
    process = alsa.spawn_process(
        NULLSTEER, "live", "--input", "card", stderr=writer, env=alsa.environment | {"TERM": "xterm"}
    )
    os.close(writer)
    wait_until(lambda: b"xruns" in os.read(reader, 65_536))
    os.close(reader)
    process.send_signal(signal.SIGHUP)
    for pcms, state in ([], "waiting"), ([CARD], "running"):
        alsa.set_devices(*pcms)
        wait_until(lambda state=state: alsa.send_control("status")["state"] == state)
    process.terminate()
    assert process.wait(TIMEOUT_SECONDS) == 0


@pytest.mark.parametrize("reader_closes", [False, True])
def test_live_is_not_blocked_by_a_stalled_status_reader(alsa, reader_closes):
    alsa.set_devices(CARD)
    reader, writer = map(alsa.enter_context, map(os.fdopen, os.pipe(), ["rb", "wb"], [0, 0], strict=True))
    writer.write(bytes(fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ)))
    process = alsa.spawn_process(NULLSTEER, "live", "--input", "card", "--status-json", stdout=writer)
    wait_until(lambda: '"running"' in alsa.run_command(NULLSTEER, "control", "status").stdout)
    reader.close() if reader_closes else process.terminate()
    assert process.wait(TIMEOUT_SECONDS) == reader_closes * (128 + signal.SIGPIPE)
