"""nullsteer doctor"""

lazy import json

from nullsteer.cli.flags import AsJson, InputDeviceFlags, SettingsFlags, expand_flag_groups
from nullsteer.errors import DeviceError
lazy from nullsteer.live.doctor import run_checks
lazy from nullsteer.live.options import LiveOptions


@expand_flag_groups
def doctor(device_flags: InputDeviceFlags, flags: SettingsFlags, as_json: AsJson = False) -> None:
    """Check the audio device, the microphones, memory and the processor. Talk while it listens."""
    findings = []
    for finding in run_checks(LiveOptions(flags.load_settings("live"), **vars(device_flags))):
        findings.append(finding)
        if not as_json:
            print(f"{finding.grade:<8} {finding.subject:<12} {finding.text}", flush=True)
    failed = [finding.subject for finding in findings if finding.grade == "failed"]
    if as_json:
        print(json.dumps({"ready": not failed, "findings": [finding._asdict() for finding in findings]}))
    if failed:
        raise DeviceError(f"not ready: see {' and '.join(failed)} above")
