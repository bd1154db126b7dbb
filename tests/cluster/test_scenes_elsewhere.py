import shutil

import numpy as np

from ablate.data.pixels import read_image
from ablate.data.scenes import folder as scenes


def test_a_node_makes_the_scenes_that_lie_in_the_drivers_cache(tmp_path, monkeypatch):
    few = scenes.SceneSettings(train_clips=1, val_clips=1, test_clips=1)
    monkeypatch.setattr(scenes.scenes_folder, "__defaults__", (few,))
    monkeypatch.setenv("ABLATE_CACHE", str(tmp_path / "driver"))
    path = scenes.scenes_folder() / "images" / "val_0000_0001.jpg"
    expected = read_image(path)
    shutil.rmtree(tmp_path / "driver")
    monkeypatch.setenv("ABLATE_CACHE", str(tmp_path / "worker"))
    np.testing.assert_array_equal(read_image(path), expected)
    assert not path.exists()
