import pytest

from bench.ablate import ABLATIONS, replace_constant
from bench.fault_scenes import ROOMS, SceneBuilder
from nullsteer.config.loading import load_settings


@pytest.mark.parametrize("ablation", ABLATIONS.values(), ids=ABLATIONS)
def test_ablation_names_existing_scenes_and_constant_or_setting(ablation):
    for scene in ablation.scenes.split(", "):
        assert scene in ROOMS or hasattr(SceneBuilder, f"_create_{scene.replace(' ', '_')}")
    if ":" in ablation.key:
        compile(replace_constant(ablation.key, ablation.value)[1], ablation.key, "exec")
    else:
        assert load_settings(ablation.preset, None, {ablation.key: ablation.value}) != load_settings(ablation.preset)
