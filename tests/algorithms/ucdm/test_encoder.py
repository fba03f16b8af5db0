"""The frozen backbone, against Transformers' own pooling, and inside a saved classifier."""

import shutil

import numpy as np
import pytest
import torch
from transformers import AutoModel

from heliostat_algorithms.common.images import Images
from heliostat_algorithms.common.stages import Stages
from heliostat_algorithms.ucdm.classifier import Classifier
from heliostat_algorithms.ucdm.config import UCDMConfig
from heliostat_algorithms.ucdm.encoder import Encoder
from heliostat_algorithms.ucdm.experiment import Experiment
from heliostat_algorithms.ucdm.pairs import Pairs
from heliostat_algorithms.ucdm.protocol import Task, with_ids
from heliostat_base.errors import UsageError
from support.encoders import save_encoder

PIXELS = np.random.default_rng(0).integers(256, size=(6, 2, 3, 16, 16), dtype=np.uint8)


@pytest.mark.parametrize("kind", ["dinov2", "resnet"])
def test_features_point_where_the_models_pooled_output_does(kind, tmp_path):
    features = Encoder(save_encoder(tmp_path, kind), 16)(PIXELS)
    with torch.no_grad():
        pooled = AutoModel.from_pretrained(tmp_path)((torch.tensor(PIXELS[:, 1]) / 255 - 0.4) / 0.2).pooler_output
    pooled = pooled.flatten(1)
    assert features[:, 1, :, 0, 0] == pytest.approx(
        (pooled / pooled.square().mean(1, True).sqrt() / 2).numpy(), abs=1e-4
    )


@pytest.mark.parametrize("method", ["kernel", "ucdm"])
def test_a_saved_classifier_holds_its_encoder(method, tmp_path):
    encoder = Encoder(save_encoder(tmp_path / "encoder"), 24)
    task = Task(["a", "b"], with_ids(Images.of(PIXELS[:, 0], None, False, None, "")))
    config, pairs = UCDMConfig(method=method, steps=2), Pairs(PIXELS, 255 - PIXELS)
    outcome = Experiment(config, task, pairs, Stages(None, 0), encoder=encoder).run()
    outcome.classifier.save(tmp_path / "model")
    shutil.rmtree(tmp_path / "encoder")
    loaded = Classifier.load(tmp_path / "model")
    assert loaded.card.method == method
    assert loaded.predict(task.folder.pixels) == outcome.labels.drop_columns(["id", "confident_label"])
    with pytest.raises(UsageError, match="leave out augment"):
        Experiment(UCDMConfig(augment={"flip": True}), task, pairs, Stages(None, 0), encoder=encoder)


def test_a_folder_without_a_vision_model_is_refused(tmp_path):
    with pytest.raises(UsageError, match="is not a vision model"):
        Encoder(tmp_path, 16)
