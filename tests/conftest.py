import os
import shutil

import pytest

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its threads slow down small solves

CHROMIUM_FLAGS = [
    "headless", "disable-gpu", "disable-quic", "no-first-run", "disable-background-networking",
    "disable-component-update", "disable-sync", "mute-audio", "autoplay-policy=no-user-gesture-required",
]  # fmt: skip


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The tests of audio servers mostly wait, so they run in one process while the other computes."""
    for item in items:
        if item.path.parent.name == "live":
            item.add_marker(pytest.mark.xdist_group("rigs"))


@pytest.fixture(scope="module")
def browser():
    from selenium import webdriver  # not installed for the kernels' tests on other platforms

    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs the packages chromium and chromium-driver")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in CHROMIUM_FLAGS:
        options.add_argument(f"--{flag}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser
