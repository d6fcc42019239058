"""A linear head on a ViT's features, fitted on labelled reference images."""

import numpy as np

from acclimate.cloud.teachers.base import Head, Teacher
from acclimate.formats.arrays import Array, Floats, softmax

MIN_PER_CLASS = 4
_RIDGE = 1.0  # relative to a centred feature's mean squared length
_SHARPNESS = np.geomspace(2, 16, 13)


class FittedTeacher:
    """Ridge regression, whose answer on each frame left out comes free with the fit."""

    def __init__(self, backbone: Teacher, features: Floats, labels: Array, classes: int) -> None:
        self.name, self.features = backbone.name, backbone.features
        truth = np.eye(classes)[labels]
        class_means = truth.T @ features / truth.sum(axis=0)[:, None]
        centre = class_means.mean(axis=0)
        centred, targets = features - centre, truth - 1 / classes
        gram = centred @ centred.T
        inverse = np.linalg.inv(gram + _RIDGE * gram.diagonal().mean() * np.eye(len(gram)))
        dual = inverse @ targets
        left_out = targets - dual / inverse.diagonal()[:, None]
        losses = -(np.log(softmax(_SHARPNESS[:, None, None] * left_out)) * truth).sum(axis=(1, 2))
        sharpness = _SHARPNESS[losses.argmin()]
        weight = sharpness * dual.T @ centred
        self.logits = Head(weight, -weight @ centre, class_means)
        self.left_out_logits: Floats = sharpness * left_out
