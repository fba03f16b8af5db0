"""Adding and erasing classes, against a Gaussian oracle and diffusers' own scheduler and pipelines."""

import numpy as np
import pytest
import torch

from heliostat_algorithms.common.diffusion import Level, move, scaled_linear_fractions
from heliostat_algorithms.common.images import Images
from heliostat_algorithms.ucdm.config import PairConfig
from heliostat_algorithms.ucdm.pairs import Pairs, PartCache, add_class, erase_class, generate_pairs, make_pairs
from heliostat_algorithms.ucdm.protocol import with_ids
from heliostat_algorithms.ucdm.text_to_image import TextToImage
from heliostat_base.errors import UsageError
from support.pipelines import save_pipeline

X = torch.linspace(-1, 1, 48, dtype=torch.float64).view(3, 1, 4, 4)
IMAGES = with_ids(Images.of(np.arange(6 * 16).reshape(6, 4, 4), None, False, None, "test"))


class Gaussians:
    """Each class is N(its mean, I), for which the best noise prediction is known."""

    usual_guidance, levels = 1, tuple(map(Level.of_fraction, scaled_linear_fractions()))

    def __init__(self):
        self.means, self.seen = {None: 0.1, "up": 0.8, "down": -0.5}, []

    def schedule(self):
        return self.levels

    def encode(self, images):
        self.seen += (255 * images[:, 0, 0, 0]).round().tolist()
        return images

    def decode(self, latents, shape):
        return latents

    def noise(self, x, time, name):
        return self.levels[time].noise * (x - self.levels[time].signal * self.means[name])


def seeded():
    generator = torch.Generator().manual_seed(0)
    return lambda: torch.randn(X.shape, generator=generator).double()


def test_a_move_is_diffusers_ddim_step():
    diffusers = pytest.importorskip("diffusers")
    scheduler = diffusers.DDIMScheduler(1000, 0.00085, 0.012, "scaled_linear", clip_sample=False)
    scheduler.set_timesteps(20)
    (start, end), fresh = (Gaussians.levels[time] for time in (500, 450)), seeded()
    e, z = fresh(), fresh()
    for eta in (0, 0.2, 1):
        expected = scheduler.step(e, 500, X, eta, variance_noise=z).prev_sample
        torch.testing.assert_close(move(start.clean(X, e), e, start, end, eta, z), expected, atol=1e-5, rtol=0)


def test_with_a_constant_prediction_erasing_changes_nothing():
    generator = Gaussians()
    generator.noise = lambda x, *_: torch.full_like(x, 0.3)
    torch.testing.assert_close(erase_class(generator, X, "up", 20, 0, seeded()), X)


def test_erasing_a_gaussian_class_takes_off_its_mean():
    expected = X - (1 - Gaussians.levels[-1].signal) * (0.8 - 0.1)
    errors = [(erase_class(Gaussians(), X, "up", levels, 0, seeded()) - expected).abs().max() for levels in (20, 1000)]
    assert errors[1] < min(0.01, errors[0] / 10)


@pytest.mark.parametrize(("guidance", "same_as"), [(1, "up"), (0, None)])
def test_guidance_of_one_is_the_class_and_of_zero_is_none(guidance, same_as):
    alone = Gaussians()
    alone.means = dict.fromkeys(alone.means, alone.means[same_as])
    torch.testing.assert_close(
        add_class(Gaussians(), X, "up", 10, guidance, seeded()), add_class(alone, X, "up", 10, 5, seeded())
    )


def test_each_pair_is_made_once_under_its_own_id_whatever_the_batch():
    classes, generator = ["up", "down"], Gaussians()
    pairs = generate_pairs(lambda: generator, IMAGES, classes, PairConfig(batch_size=4, levels=3), 0)
    assert sorted(generator.seen) == sorted([*range(0, 96, 16)] * 2)
    for row, number in np.ndindex(6, 2):
        alone = make_pairs(
            Gaussians(), IMAGES.batch(np.array([row])), [str(row)], classes[number], PairConfig(levels=3), 0
        )
        np.testing.assert_equal([pairs.positives[row, number], pairs.negatives[row, number]], alone[:, 0])


def test_a_restart_makes_only_what_is_missing_and_any_change_makes_it_anew(tmp_path):
    def run(generator=None, digest="one", classes=("up",), seed=0, **settings):
        generator, config = generator or Gaussians(), PairConfig(batch_size=2, levels=2, **settings)
        return generate_pairs(
            lambda: generator, IMAGES, classes, config, seed, PartCache(str(tmp_path), digest, config, seed)
        ), generator.seen

    (broken := Gaussians()).decode = lambda latents, _: latents if len(broken.seen) <= 4 else 1 / 0
    with pytest.raises(ZeroDivisionError):
        run(broken)
    (resumed, made), (fresh, _) = run(), run(digest="two")
    np.testing.assert_equal((vars(resumed), made), (vars(fresh), [64, 80]))
    assert [len(run(**change)[1]) for change in ({}, {"seed": 1}, {"guidance": 3}, {"classes": ["down", "up"]})] == [
        0,
        6,
        6,
        6,
    ]

    fresh.save(tmp_path / "pairs.npz", IMAGES.names[::-1], ["up"])
    np.testing.assert_equal(
        Pairs.load((tmp_path / "pairs.npz").read_bytes(), IMAGES, ["up"]).positives, fresh.positives[::-1]
    )
    with pytest.raises(UsageError, match="none for 'down'"):
        Pairs.load((tmp_path / "pairs.npz").read_bytes(), IMAGES, ["down"])


@pytest.mark.parametrize(
    ("family", "predicts"), [("sd", "epsilon"), ("sd", "v_prediction"), ("sdxl", "epsilon"), ("sd3", None)]
)
@torch.no_grad()
def test_a_pipelines_noise_predictions_retrace_its_own_sampling(family, predicts, tmp_path):
    generator = TextToImage(str(save_pipeline(tmp_path, family, predicts)), "a {class}")
    import diffusers

    absent = {"text_encoder_3": None, "tokenizer_3": None} if family == "sd3" else {}

    pipeline, x = diffusers.DiffusionPipeline.from_pretrained(tmp_path, **absent), torch.randn(2, 4, 8, 8)
    options, levels = {"num_inference_steps": 2}, generator.schedule()
    if family == "sd3":
        options, times, end = {"sigmas": [0.9, 0.4]}, [899, 399], Level(1, 0)
    else:
        pipeline.scheduler = diffusers.DDIMScheduler.from_config(
            pipeline.scheduler.config, clip_sample=False, set_alpha_to_one=False
        )
        times, end = [501, 1], levels[0]
    expected = pipeline("a cat", latents=x, num_images_per_prompt=2, guidance_scale=1, output_type="latent", **options)[
        0
    ]
    x = x * (levels[899].signal + levels[899].noise) if family == "sd3" else x
    for time, below in zip(times, [levels[times[1]], end], strict=True):
        e = generator.noise(x, time, "cat")
        x = move(levels[time].clean(x, e), e, levels[time], below)
    torch.testing.assert_close(x, expected, atol=1e-4, rtol=1e-4)

    assert not torch.allclose(generator.noise(x, 500, "cat"), generator.noise(x, 500, None))
    made = make_pairs(generator, IMAGES.batch(np.arange(2)), ["a", "b"], "cat", PairConfig(levels=1), 0)
    assert (made.shape, made.dtype) == ((2, 2, 1, 4, 4), np.uint8)


def test_a_folder_that_is_no_pipeline_is_refused(tmp_path):
    pytest.importorskip("diffusers")
    with pytest.raises(UsageError, match="not a diffusers pipeline"):
        TextToImage(str(tmp_path), "{class}")
