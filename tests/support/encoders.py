"""Tiny vision models with random weights."""

import json

import torch
from transformers import AutoConfig, AutoModel

SIZES = {
    "dinov2": {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 16, "patch_size": 8},
    "resnet": {"embedding_size": 8, "hidden_sizes": [16], "depths": [1]},
}


def save_encoder(folder, kind="dinov2"):
    torch.manual_seed(0)
    AutoModel.from_config(AutoConfig.for_model(kind, **SIZES[kind])).save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps({"image_mean": [0.4] * 3, "image_std": [0.2] * 3}))
    return folder
