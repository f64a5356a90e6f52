"""nullsteer profile"""

from collections.abc import Iterator
from typing import Annotated

from typer import Option
lazy import msgspec

from nullsteer.cli.flags import AsJson, BlockSize, Rate, SettingsFlags, expand_flag_groups
from nullsteer.cli.startup import optimize_imports
lazy from nullsteer.config.settings import Settings
lazy from nullsteer.jobs.workers import open_worker_pool
lazy from nullsteer.live.profiling import Profile


@expand_flag_groups
def profile(
    flags: SettingsFlags,
    device: Annotated[str | None, Option(metavar="NAME", help="Play noise into a loopback cable, and time it.")] = None,
    rate: Rate = None,
    block_size: BlockSize = None,
    seconds: Annotated[float, Option(help="Of speech to time each block size on.")] = 10,
    as_json: AsJson = False,
) -> None:
    """Will it run live on this machine? Time each stage, and add up the delay."""
    with optimize_imports():
        from nullsteer.kernels.runtime.cache import get_last_save_time
        from nullsteer.live.measurement import measure_loopback
        from nullsteer.live.options import LiveOptions
        from nullsteer.live.profiling import get_default_rate, profile_engine

    settings, cache_time, loopback_frames = flags.load_settings("live"), get_last_save_time(), None
    options = LiveOptions(settings, device=device, rate=rate, block_size=block_size)
    if device:
        rate, block_size, loopback_frames = measure_loopback(options)
    result = profile_engine(settings, rate or get_default_rate(settings), block_size, seconds, loopback_frames)
    if result.memory_mb and get_last_save_time() != cache_time:  # `live` restarts to free the compiler's memory
        with open_worker_pool(_measure_memory_mb) as pool:
            pool.submit_task(None, settings, result.rate, result.block)
            result.memory_mb = pool.wait_for_result()[1] or result.memory_mb
    print(msgspec.json.encode(result).decode() if as_json else "\n".join(_format_profile(result)))


def _measure_memory_mb(settings: Settings, rate: int, block_size: int) -> float | None:
    with optimize_imports():
        from nullsteer.live.profiling import WARM_UP_SECONDS, run_trial

    return run_trial(settings, rate, block_size, WARM_UP_SECONDS).memory_mb


def _format_profile(result: Profile) -> Iterator[str]:
    yield f"{result.channels} channels at {result.rate} Hz, in blocks of {result.block}"
    yield f"\n{'stage':<30}{'of a core':>10}"
    for stage in result.stages:
        yield f"  {stage.thread:<9}{stage.name.replace('_', ' '):<21}{stage.load:>8.2%}"
    yield f"  {'all':<30}{result.load:>8.2%}"
    yield f"\n{'time, ms':<12}{'median':>10}{'99.9%':>10}{'maximum':>10}{'deadline':>10}"
    for name, times in ("callback", result.callback), ("learner", result.learner):
        values = times.median_ms, times.p999_ms, times.max_ms, times.deadline_ms
        yield f"  {name:<10}" + "".join(f"{value:>10.3f}" for value in values)
    yield "\ndelay, ms"
    for cause, delay in [*result.delays_ms.items(), ("round trip", result.round_trip_ms)]:
        yield f"  {cause:<30}{delay:>8.2f}"
    yield "\nmemory: " + (f"{result.memory_mb:.0f} MB" if result.memory_mb else "measured on Linux only")
    yield f"verdict: {result.verdict}"
