"""Tiny, randomly initialised diffusers pipelines."""

import string

import pytest
import torch
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTextModelWithProjection, CLIPTokenizer


def save_pipeline(folder, family="sd", prediction_type="epsilon"):
    """For images of 16 pixels, with latents of 4 × 8 × 8."""
    diffusers = pytest.importorskip("diffusers")
    torch.manual_seed(0)
    letters = [each + end for end in ("", "</w>") for each in string.ascii_lowercase + "."]
    vocabulary = {word: number for number, word in enumerate(["<|startoftext|>", "<|endoftext|>", *letters])}
    tokenizer = CLIPTokenizer(vocab=vocabulary, merges=[], model_max_length=24)
    sizes = {
        "hidden_size": 8,
        "intermediate_size": 8,
        "projection_dim": 8,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
    }
    text = CLIPTextConfig(vocab_size=len(vocabulary), bos_token_id=0, eos_token_id=1, pad_token_id=1, **sizes)
    blocks = {"block_out_channels": (8, 8), "norm_num_groups": 4, "layers_per_block": 1}
    coders = {"down_block_types": ["DownEncoderBlock2D"] * 2, "up_block_types": ["UpDecoderBlock2D"] * 2}
    parts = {"vae": diffusers.AutoencoderKL(**blocks, **coders), "tokenizer": tokenizer}
    if family != "sd":
        parts |= {"tokenizer_2": tokenizer, "text_encoder_2": CLIPTextModelWithProjection(text)}
    if family == "sd3":
        widths = {
            "attention_head_dim": 4,
            "num_attention_heads": 2,
            "caption_projection_dim": 8,
            "pooled_projection_dim": 16,
        }
        parts |= {
            "transformer": diffusers.SD3Transformer2DModel(
                8, 1, 4, 1, out_channels=4, joint_attention_dim=16, **widths
            ),
            "scheduler": diffusers.FlowMatchEulerDiscreteScheduler(),
            "text_encoder": CLIPTextModelWithProjection(text),
        }
        diffusers.StableDiffusion3Pipeline(**parts, text_encoder_3=None, tokenizer_3=None).save_pretrained(folder)
        return folder
    layers = {
        "down_block_types": ["DownBlock2D", "CrossAttnDownBlock2D"],
        "up_block_types": ["CrossAttnUpBlock2D", "UpBlock2D"],
    }
    added = {
        "addition_embed_type": "text_time",
        "addition_time_embed_dim": 2,
        "projection_class_embeddings_input_dim": 20,
    }
    conditions = {"cross_attention_dim": 8} if family == "sd" else {"cross_attention_dim": 16, **added}
    betas = {"beta_start": 0.00085, "beta_end": 0.012, "beta_schedule": "scaled_linear", "steps_offset": 1}
    parts |= {
        "unet": diffusers.UNet2DConditionModel(8, attention_head_dim=2, **blocks, **layers, **conditions),
        "scheduler": diffusers.PNDMScheduler(**betas, skip_prk_steps=True, prediction_type=prediction_type),
        "text_encoder": CLIPTextModel(text),
    }
    unchecked = {"safety_checker": None, "feature_extractor": None, "requires_safety_checker": False}
    pipeline = (
        diffusers.StableDiffusionPipeline(**parts, **unchecked)
        if family == "sd"
        else diffusers.StableDiffusionXLPipeline(**parts)
    )
    pipeline.save_pretrained(folder)
    return folder
