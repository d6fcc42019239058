"""SigLIP as the teacher, from the classes' names and descriptions alone."""

from typing import Any

import numpy as np
import torch

from acclimate.cloud.compute import mixed_precision, processor
from acclimate.cloud.teachers.base import Encoder, Head, loading
from acclimate.formats.bundle import Header

SIGLIP = "google/siglip-base-patch16-224"
_PROMPTS = ("a photo of a {}.", "an image of a {}.")


class NamesTeacher:
    def __init__(self, header: Header, name: str = SIGLIP) -> None:
        from transformers import AutoModel, AutoTokenizer  # slow to import

        with loading(name):
            model: Any = AutoModel.from_pretrained(name, trust_remote_code=False).to(processor())
            tokenise: Any = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            vision, config = model.vision_model, model.config
        self.name = name
        self.features = Encoder(
            lambda batch: torch.nn.functional.normalize(vision(batch).pooler_output.float()),
            config.vision_config.image_size,
            mean=[0.5] * 3,
            deviation=[0.5] * 3,
        )
        rows, length = [], config.text_config.max_position_embeddings
        for index, label in enumerate(header.classes):
            words = label.replace("_", " ")
            texts = [prompt.format(words) for prompt in _PROMPTS]
            if header.descriptions and (description := header.descriptions[index]):
                texts = [description, _PROMPTS[0].format(description)]
            # It was trained on padded text, and reads its answer at the last position.
            tokens = tokenise(
                texts, padding="max_length", truncation=True, max_length=length, return_tensors="pt"
            )
            with torch.no_grad(), mixed_precision():
                meanings = model.text_model(tokens.input_ids.to(processor())).pooler_output
            rows.append(torch.nn.functional.normalize(meanings.float()).mean(dim=0))
        directions = torch.nn.functional.normalize(torch.stack(rows))
        weight = (directions * model.logit_scale.exp()).detach().cpu().numpy()
        self.logits = Head(weight, np.zeros(len(weight), np.float32))
