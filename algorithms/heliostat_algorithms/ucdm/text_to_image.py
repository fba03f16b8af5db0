"""A diffusers text-to-image pipeline as a noise predictor.

Each family conditions its denoiser in its own way, and its pipeline knows how. So the pipeline itself is run, for one
step, under a scheduler that hands the denoiser's output back.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from heliostat_algorithms.common.diffusion import Level
from heliostat_algorithms.common.extras import require
from heliostat_base.errors import UsageError


class _OneStep:
    order, init_noise_sigma, time = 1, 1.0, 0

    def __init__(self, config: Any) -> None:
        self.config = config

    def set_timesteps(self, *_: Any, device: Any = None, sigmas: Any = None, timesteps: Any = None, **__: Any) -> None:
        self.timesteps = torch.tensor([self.time], device=device)

    def set_begin_index(self, _: int) -> None:
        pass

    def scale_model_input(self, sample: Tensor, *_: Any) -> Tensor:
        return sample

    def step(self, output: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        return output, output


class TextToImage:
    usual_guidance = 7.5

    def __init__(self, folder: str, prompt: str, resolution: int | None = None, device: str = "cpu") -> None:
        diffusers = require("diffusers", extra="diffusion")
        dtype = torch.float32 if device == "cpu" else torch.float16
        try:
            parts = diffusers.DiffusionPipeline.load_config(folder, local_files_only=True)
            absent = {name: None for name, source in parts.items() if source == [None, None]}
            pipeline = diffusers.DiffusionPipeline.from_pretrained(folder, use_safetensors=True, dtype=dtype, **absent)
        except (OSError, ValueError, KeyError, AttributeError) as error:
            raise UsageError(f"generator is not a diffusers pipeline with safetensors weights: {error}") from None
        denoiser = getattr(pipeline, "unet", None) or getattr(pipeline, "transformer", None)
        kind = type(pipeline).__name__
        if not (denoiser and hasattr(pipeline, "encode_prompt") and hasattr(pipeline, "vae")):
            raise UsageError(f"A {kind} is no latent text-to-image pipeline, so it cannot add a class.")
        if hasattr(pipeline, "_pack_latents") or denoiser.config.get("time_cond_proj_dim"):
            raise UsageError(f"A {kind} has packed latents or distilled guidance, which are not supported.")
        self._pipeline = pipeline.to(device)
        self._prompt = prompt
        self._dtype = dtype
        self._vae = pipeline.vae.float()
        self._side = resolution or denoiser.config.sample_size * pipeline.vae_scale_factor
        settings = pipeline.scheduler.config
        self._is_flow = type(pipeline.scheduler).__name__.startswith("FlowMatch")
        self._predicts = settings.get("prediction_type", "epsilon")
        if self._is_flow:
            self._shares = [(time + 1) / settings.num_train_timesteps for time in range(settings.num_train_timesteps)]
            self._levels = [Level(*(x / (s**2 + (1 - s) ** 2) ** 0.5 for x in (1 - s, s))) for s in self._shares]
        else:
            fractions = diffusers.DDIMScheduler.from_config(settings).alphas_cumprod.tolist()
            self._levels = list(map(Level.of_fraction, fractions))
        pipeline.scheduler = _OneStep(settings)
        pipeline.encode_prompt = _remembering(pipeline.encode_prompt)
        pipeline.set_progress_bar_config(disable=True)

    def schedule(self) -> list[Level]:
        return self._levels

    def encode(self, images: Tensor) -> Tensor:
        images = functional.interpolate(images.to(self._vae.device), self._side, mode="bilinear", antialias=True)
        encoded = self._vae.encode(2 * images.expand(-1, 3, -1, -1) - 1)
        latents = encoded.latent_dist.mode() if hasattr(encoded, "latent_dist") else encoded[0]
        return (latents - (self._vae.config.get("shift_factor") or 0)) * self._vae.config.scaling_factor

    def decode(self, latents: Tensor, shape: Sequence[int]) -> Tensor:
        latents = latents / self._vae.config.scaling_factor + (self._vae.config.get("shift_factor") or 0)
        decoded = self._vae.decode(latents).sample
        images = functional.interpolate(decoded, tuple(shape[1:]), mode="bilinear", antialias=True)
        return ((images if shape[0] == 3 else images.mean(1, keepdim=True)) + 1) / 2

    def noise(self, latents: Tensor, time: int, name: str | None) -> Tensor:
        level = self._levels[time]
        # A flow model sees (1 − s) x₀ + s e at the time 1000 s, and predicts e − x₀.
        seen = latents / (level.signal + level.noise) if self._is_flow else latents
        self._pipeline.scheduler.time = time + self._is_flow
        (output, *_) = self._pipeline(
            prompt=self._prompt.replace("{class}", name) if name else "",
            latents=seen.to(self._dtype),
            num_images_per_prompt=len(latents),
            height=self._side,
            width=self._side,
            num_inference_steps=1,
            guidance_scale=1,
            output_type="latent",
            return_dict=False,
        )
        output = output.float()
        if self._is_flow:
            return seen + (1 - self._shares[time]) * output
        if self._predicts == "v_prediction":
            return level.from_velocity(latents, output)[1]
        return output if self._predicts == "epsilon" else (latents - level.signal * output) / level.noise


def _remembering(encode: Any) -> Any:
    """Cache a prompt encoder, so that a class's prompt is not encoded at every level."""
    known: dict[str, Any] = {}

    def remembered(*arguments: Any, **options: Any) -> Any:
        if (key := repr((arguments, options))) not in known:
            if len(known) >= 8:
                known.clear()
            known[key] = encode(*arguments, **options)
        return known[key]

    return remembered


@functools.lru_cache(maxsize=1)
def open_pipeline(folder: str, prompt: str, resolution: int | None, device: str, digest: str) -> TextToImage:
    """Load the pipeline once in each worker. With the folder's `digest`, a reused worker sees changed weights."""
    return TextToImage(folder, prompt, resolution, device)
