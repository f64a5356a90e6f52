"""The package as a user gets it: installed from a wheel or a git URL, far from the checkout."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip", "--quiet"]

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs the package git")


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree without what git ignores, as one commit."""
    directory = tmp_path_factory.mktemp("repository")
    git = ["git", "-C", directory, "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "--work-tree", CHECKOUT, "add", "--all"], check=True)
    subprocess.run([*git, "commit", "-qm", "All", "--no-gpg-sign"], check=True)
    subprocess.run([*git, "reset", "-q", "--hard"], check=True)
    return directory


@pytest.fixture
def wheel(repository, tmp_path):
    subprocess.run([*PIP, "wheel", "--no-deps", "--wheel-dir", tmp_path, repository], check=True)
    return next(tmp_path.glob("*.whl"))


@pytest.fixture
def git_url(repository):
    return f"git+{repository.as_uri()}"


@pytest.mark.parametrize("source", ["wheel", "git_url"])
def test_pip_installs_one_package_whose_demo_runs(source, request, repository, tmp_path):
    venv.create(tmp_path / "env")
    python = tmp_path / "env/bin/python"
    subprocess.run([*PIP, "--python", python, "install", "--no-deps", request.getfixturevalue(source)], check=True)

    (site,) = tmp_path.glob("env/lib/*/site-packages")
    assert {path.name.partition("-")[0] for path in site.iterdir()} == {"nullsteer"}
    tracked = subprocess.check_output(["git", "ls-files", "engine", "kernels", "configs"], cwd=repository, text=True)
    assert [name for name in tracked.split() if not (site / "nullsteer" / name.removeprefix("engine/")).exists()] == []

    # This lends the dependencies but not the editable install, whose own .pth file is not read from there.
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    subprocess.run([python.with_name("nullsteer"), "demo"], cwd=tmp_path, check=True)
    assert len(list(tmp_path.glob("nullsteer-demo/*.wav"))) == 3
