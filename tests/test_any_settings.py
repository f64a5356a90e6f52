"""No setting that validation accepts may crash a kernel, index out of bounds or misstate the latency."""

import os
import subprocess
import sys
from pathlib import Path


def test_random_settings_pass_with_bounds_checks():
    """Numba reads NUMBA_BOUNDSCHECK once, so the cases run in a subprocess."""
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", Path(__file__).with_name("bounds_checked.py")]
    result = subprocess.run(command, env=os.environ | {"NUMBA_BOUNDSCHECK": "1"}, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
