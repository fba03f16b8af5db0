"""A trained open-set classifier, on disk and in use."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import torch
from torch.nn import functional

from heliostat_algorithms.common.images import Images, as_floats
from heliostat_algorithms.common.saving import ModelCard, load_weights
from heliostat_algorithms.ucdm.config import OTHER, Backbone, Method
from heliostat_algorithms.ucdm.encoder import Encoder
from heliostat_algorithms.ucdm.neighbours import KernelClassifier
from heliostat_algorithms.ucdm.network import Judge, OpenSetNetwork


class Card(ModelCard):
    FILE = "classifier.json"
    KIND = "a classifier that ucdm saved"
    classes: list[str]
    backbone: Backbone
    shape: tuple[int, int, int]
    pair_accuracy: float = 0
    method: Method = "ucdm"
    centres: int = 0  # of the kernel classifier
    encoder_size: int | None = None  # if there is an encoder, which is saved in the folder `encoder`


@dataclass(frozen=True)
class Classifier:
    card: Card
    network: Judge
    encoder: Encoder | None = None

    def save(self, folder: Path) -> None:
        self.card.write_to(folder, classifier=self.network)
        if self.encoder:
            self.encoder.save(folder / "encoder")

    @classmethod
    def load(cls, folder: str | Path, device: str = "cpu") -> Self:
        card = Card.read_from(folder)
        encoder = Encoder(Path(folder, "encoder"), card.encoder_size, device) if card.encoder_size else None
        shape = encoder.shape if encoder else card.shape
        network: Judge
        if card.method == "kernel":
            network = KernelClassifier(card.centres, math.prod(shape), len(card.classes))
        else:
            network = OpenSetNetwork(card.backbone, shape, len(card.classes))
        load_weights(network, Path(folder, "classifier.safetensors"))
        return cls(card, network.to(device), encoder)

    def predict(self, pixels: np.ndarray) -> pa.Table:
        """Give each image, of bytes or in [0, 1], a name or "other", its probability, and the likeliest known name."""
        images = in_shape(Images.of(pixels, None, False, None, "The array").pixels, self.card.shape)
        return self.predict_encoded(self.encoder(images) if self.encoder else images)

    def predict_encoded(self, inputs: np.ndarray) -> pa.Table:
        """As `predict`, for images that have the card's shape and have been through any encoder."""
        logits = self.network.judge(torch.from_numpy(inputs))
        names = np.array([*self.card.classes, OTHER])
        view = logits.views()[0].numpy()
        columns = names[view.argmax(1)], view.max(1), view[:, -1], names[logits.closed.argmax(1).numpy()]
        return pa.table(columns, ["prediction", "probability", "other_probability", "closest_class"])


def in_shape(pixels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Convert images to the channels and size of `shape`."""
    if pixels.shape[1:] == shape:
        return pixels
    images = functional.interpolate(as_floats(torch.from_numpy(pixels)), shape[1:], mode="area")
    return (images.mean(1, keepdim=True) if shape[0] == 1 else images.expand(-1, 3, -1, -1)).contiguous().numpy()
