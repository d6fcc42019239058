"""Classify a video or a webcam with OpenCV, adapting on the device alone.

python examples/opencv_loop.py model.acclimate clip.mp4
python examples/opencv_loop.py model.acclimate 0
"""

import sys

import cv2

from acclimate import Classifier

bundle, source = sys.argv[1:]
capture = cv2.VideoCapture(int(source) if source.isdigit() else source)
if not capture.isOpened():
    sys.exit(f"OpenCV cannot open {source}")

with Classifier(bundle, state_dir="device-state") as classifier:
    while True:
        ok, frame = capture.read()
        if not ok:
            break
        p = classifier.predict(frame, channels="bgr")
        print(f"{p.label}  {p.confidence:.2f}  {p.condition}  {p.fault or ''}")
