"""Ultralytics' YOLO11n with its defaults, from `yolo11n.yaml`, so without pretrained weights.

    python -m peers.yolo DATA.yaml SIDE EPOCHS

It prints its own AP on val. Ultralytics is AGPL, so it runs in the peers' own environment, and
nothing else imports it. It writes beside the data, so give it a copy.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import matplotlib

sys.stdout, out = sys.stderr, sys.stdout
configuration = Path.cwd() / "configuration"
(configuration / "Ultralytics").mkdir(parents=True, exist_ok=True)
for folder in (configuration, configuration / "Ultralytics"):  # or it downloads a font
    shutil.copy(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), folder / "Arial.ttf")
os.environ |= {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": str(configuration)}

from ultralytics import YOLO, settings  # noqa: E402

settings.update(sync=False, mlflow=False, raytune=False)
data, side, epochs = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
model = YOLO("yolo11n.yaml")
scores = model.train(data=data, imgsz=side, epochs=epochs, amp=False, plots=False, val=False, project=Path.cwd())
json.dump({"ap": scores.box.map}, out)
