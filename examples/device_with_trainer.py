"""Classify a folder of images on a device that learns from a trainer.

On the trainer:

    acclimate fleet enroll gate-camera --state trainer-state
    acclimate serve model.acclimate --state trainer-state

On the device, with the ACCLIMATE_TOKEN that the first command printed:

    python examples/device_with_trainer.py model.acclimate frames/ http://127.0.0.1:8470
"""

import logging
import os
import sys
from pathlib import Path

from acclimate import Classifier, InputError

logging.basicConfig(format="%(message)s")
logging.getLogger("acclimate").setLevel(logging.INFO)  # shows refits and new profiles

bundle, folder, server = sys.argv[1:]
token = os.environ["ACCLIMATE_TOKEN"]

# replay=True suits recordings. Leave it out for a live camera, so that `predict` never waits.
with Classifier(bundle, "device-state", server=server, token=token, replay=True) as classifier:
    for path in sorted(Path(folder).iterdir()):
        try:
            p = classifier.predict(path)
        except InputError as error:
            print(f"Skipped: {error}", file=sys.stderr)
        else:
            print(f"{path.name}  {p.label}  {p.confidence:.2f}  {p.condition}")

print(classifier.status())
