import os
import pwd
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from live.rigs import NULLSTEER, require_packages

from nullsteer.errors import OutputError
from nullsteer.live.service import find_access_error, install_unit, render_unit


def run_service(*arguments):
    return subprocess.run([NULLSTEER, "service", *map(str, arguments)], capture_output=True, text=True)


def test_service_renders_a_valid_unit_and_escapes_special_characters(tmp_path):
    require_packages(shutil.which("systemd-analyze"), "systemd")
    unit, options = tmp_path / "nullsteer.service", ["--device", 'My "50%" $card\\ ;\nUser=root', "--user", "nobody"]
    install_unit(run_service(*options).stdout, unit, force=False)  # --install would refuse a checkout in a private home
    result = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert result.returncode == 0 and not [
        line for line in result.stderr.splitlines() if "nullsteer" in line and "nobody" not in line
    ]

    lines = unit.read_text().splitlines()
    assert rf'ExecStart={NULLSTEER} live --device "My \x2250%%\x22 $$card\x5c ;\x0aUser=root"' in lines
    assert [line for line in lines if line.startswith("User=")] == ["User=nobody"]
    with pytest.raises(OutputError, match="--force"):
        install_unit("", unit, force=False)


def test_service_makes_paths_absolute_and_requires_their_mounts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("pair.csv").write_text("0,0\n0,0.1")
    options = "--record=~/recordings", "--state=seats.json", "--array=pair.csv", "--toward=-30", "--output-rate=16000"
    lines = run_service("--user", "nobody", *options).stdout.splitlines()
    record, state, array = f"{pwd.getpwnam('nobody').pw_dir}/recordings", tmp_path / "seats.json", tmp_path / "pair.csv"
    command = f"live --record {record} --array {array} --toward -30.0 --output-rate 16000 --state {state}"
    assert {f"ExecStart={NULLSTEER} {command}", f"RequiresMountsFor={NULLSTEER} {record} {state} {array}"} < {*lines}


def test_service_passes_the_block_size_every_assignment_and_boolean_flags():
    unit_text = run_service("--user=nobody", "--set=gate=yes", "--block=64", "--set=talkers=3", "--dereverb").stdout
    assert f"ExecStart={NULLSTEER} live --block 64 --set gate=yes --set talkers=3 --dereverb" in unit_text.splitlines()


@pytest.mark.parametrize(("home", "uses_user_cache"), [("/", True), ("/nonexistent", False)])
def test_render_unit_adds_a_cache_only_if_the_user_has_no_home(home, uses_user_cache):
    account = pwd.struct_passwd(("user", "", 1000, 1000, "", home, ""))
    assert ("NULLSTEER_CACHE" not in render_unit(NULLSTEER, ["live"], account, [])) == uses_user_cache


def test_service_rejects_a_user_who_cannot_read_the_program(tmp_path):
    private_directory, unit = tmp_path / "home", tmp_path / "nullsteer.service"
    private_directory.mkdir(0o700)
    (private_directory / "nullsteer").symlink_to(NULLSTEER)
    command = [private_directory / "nullsteer", "service", "--user", "nobody", "--install", "--unit", unit]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 2 and "nobody cannot read" in result.stderr and not unit.exists()
    assert (
        find_access_error(pwd.getpwuid(os.getuid()), [private_directory / "nullsteer", private_directory / "not/yet"])
        is None
    )
    assert find_access_error(None, [Path("/bin/sh")]) is None


@pytest.mark.parametrize(("mode", "is_readable"), [(0o700, False), (0o711, True)])
def test_find_access_error_follows_symlinks_through_a_private_directory(mode, is_readable):
    with tempfile.TemporaryDirectory() as name:  # pytest's own directory is private
        (root := Path(name)).chmod(0o755)
        (root / "home").mkdir()
        (root / "home").chmod(mode)
        (root / "home/version").symlink_to("/bin")
        (root / "python3").symlink_to("home/version/sh")
        (root / "python").symlink_to("python3")
        access_error = find_access_error(None, [root / "python"])
    assert access_error is None if is_readable else f"as {root / 'home'} denies access" in access_error


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (["--user", "root"], "other than root"),
        (["--user", "no such user"], "existing user"),
        (["--record", "talk.wav"], "expected a directory"),
        (["--output", "-"], "no pipe"),
        (["--set", "driver=offline"], "--preset live"),
    ],
)
def test_service_rejects_options_that_would_fail_at_boot(arguments, expected_text):
    result = run_service(*arguments)
    assert result.returncode == 2 and expected_text in result.stderr
