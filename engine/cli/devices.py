"""nullsteer devices"""

from nullsteer.cli.startup import optimize_imports


def devices() -> None:
    """List the audio devices, and what each can be used for."""
    with optimize_imports():
        from nullsteer.live import portaudio
        from nullsteer.live.devices import list_device_formats

    with portaudio.release_on_exit():
        formats = portaudio.call_with_timeout(list_device_formats)
    if not formats:
        print("There are no audio devices. Plug one in, and on Linux check that you are in the group audio.")
        return
    width = max(len(device.name) for device, _, _ in formats)
    format_row = f"{{:<{width}}}  {{:<6}} {{:>3}} {{:>3}} {{:>6}}  {{}}".format
    print(format_row("name", "system", "in", "out", "Hz", "use as"))
    for device, capture, playback in formats:
        usage = "--device" if capture and playback else "--input" if capture else "--output" if playback else None
        usage = (usage or "nothing: it supports no PCM format") + " (default input)" * device.is_default_input
        rate = (capture or playback or device).rate
        print(format_row(device.name, device.host_api, device.input_count, device.output_count, rate, usage))
