"""SkipGPT's claims. All but the paper's own, which need a GPU, are on SmolLM2-135M."""

from functools import partial

from heliostat.claims import Arm, Dataset, Finding, claim, every_run, exact
from heliostat.results import StudyResult
from heliostat.statistics import Interval, mean_interval, ratio_interval

WIKITEXT = Dataset(
    "wikitext2/wiki.test.raw.gz",
    how="Gzip wiki.test.raw from the raw release of WikiText-2 (Merity et al., 2016), without blank lines.",
)
# The reader cuts the space that ends each line of this file; the separator puts it back.
ON_WIKITEXT = {"data": WIKITEXT, "text.separator": " \n", "other_data": "builtin:pydoc", "text.other_windows": 2}
THREE_SEEDS = {"seeds": 3, "first_seed": 10}  # the defaults were chosen on other seeds
BUDGET = 0.25

DEFAULT = Arm(
    values={"other_data": WIKITEXT, "baselines": ["dense", "shortgpt", "shortgpt_fitted", "static"]}, **THREE_SEEDS
)

# The paper's model: routers alone, with no bypass and no gate fixed.
ROUTERS_ALONE = {"bypass.rank": 0, "settle": 0, "steps": 50, "validate_every": 50, "clip_norm": 1}
# The windows and blocks of a separate prototype, whose figures this arm must meet.
REFERENCE = Arm(
    values={
        **ROUTERS_ALONE,
        **ON_WIKITEXT,
        "steps": 0,
        "text.drop_repeats": False,
        "text.test_windows": 8,
        "text.test_stride": 7500,
        "text.validation_windows": 2,
        "text.calibration_windows": 1,
        "block_order": [12, 13, 14, 15, 16, 17, 18, 3],
        "baselines": ["dense", "shortgpt", "random"],
    },
)
TUNED = Arm(
    values={**ROUTERS_ALONE, **ON_WIKITEXT, "text.test_windows": 16, "baselines": ["shortgpt", "own_mask", "random"]},
    **THREE_SEEDS,
)
RECOVERED = Arm(values={**ROUTERS_ALONE, "lora.steps": 20, "baselines": ["dense", "shortgpt"]}, **THREE_SEEDS)

by_default = partial(claim, setting="Defaults, Python reference, 25%, 3 seeds", arms={"study": DEFAULT})
on_tuned = partial(
    claim, setting="Routers alone, WikiText-2, 25%, 50 steps, 3 seeds", arms={"study": TUNED}, scale="long"
)
on_recovered = partial(
    claim,
    setting="Routers alone, Python reference, 25%, 50 + 20 steps, 3 seeds",
    arms={"study": RECOVERED},
    scale="long",
)


def ratio(study: StudyResult, ours: str, theirs: str, metric: str = "perplexity") -> Interval:
    return ratio_interval(study.values(f"{ours}/{metric}"), study.values(f"{theirs}/{metric}"))


def perplexities(study: StudyResult, labels: dict[str, str]) -> str:
    return ", ".join(f"{label} {study.values(f'{name}/perplexity').mean():.1f}" for name, label in labels.items())


@by_default(
    "The delivered model beats ShortGPT with a fitted linear map in each gap, at no more cost (perplexity ratio)",
    gated=True,
)
def rival(study: StudyResult) -> Finding:
    labels = {"dense": "dense", "delivered": "delivered", "shortgpt_fitted": "rival"}
    elsewhere = ratio(study, "delivered", "shortgpt_fitted", "other/perplexity")
    note = f"{perplexities(study, labels)}; on WikiText-2 the ratio is {elsewhere}"
    finding = Finding.below(ratio(study, "delivered", "shortgpt_fitted"), 1, note)
    return finding.against("ShortGPT", ratio(study, "shortgpt", "shortgpt_fitted"))


@by_default("The static model is within 1.3 times the dense perplexity (ratio)", gated=True)
def static_stays_close(study: StudyResult) -> Finding:
    return Finding.below(ratio(study, "static", "dense"), 1.3).against("ShortGPT", ratio(study, "shortgpt", "dense"))


@by_default("The routed model is within 1.5 times the dense perplexity (ratio)")
def routed_stays_close(study: StudyResult) -> Finding:
    return Finding.below(ratio(study, "skipgpt", "dense"), 1.5).against("ShortGPT", ratio(study, "shortgpt", "dense"))


@by_default("In every run the routed model skips within 0.03 of its budget on test text (share of block parameters)")
def held_out_budget(study: StudyResult) -> Finding:
    return Finding.within(every_run(study.values("skipgpt/sparsity/parameters")), BUDGET - 0.03, BUDGET + 0.03)


@claim(
    "Dense, and ShortGPT less 7 and 8 blocks, are within 2% of a prototype's 34.8, 77.6 and 94.3 (largest error)",
    gated=True,
    setting="8 windows of WikiText-2, no tuning",
    arms={"study": REFERENCE},
)
def matches_the_prototype(study: StudyResult) -> Finding:
    def error(name: str, known: float) -> float:
        return abs(study.values(f"{name}/perplexity")[0] / known - 1)

    largest = max(error("dense", 34.8), error("shortgpt_7", 77.6), error("shortgpt_8", 94.3))
    control = mean_interval([error("random", 94.3)])
    return Finding.below(exact(largest), 0.02).against("random gates for the 8 blocks", control)


@on_tuned(
    "Routers alone beat ShortGPT at equal cost (perplexity ratio)",
    source="paper",
    gated=True,
    published="94.1% of dense accuracy against 54.9% (Llama-3.1-8B; second-hand)",
)
def beats_shortgpt(study: StudyResult) -> Finding:
    note = perplexities(study, {"shortgpt": "ShortGPT", "skipgpt": "routers"})
    finding = Finding.below(ratio(study, "skipgpt", "shortgpt"), 1, note)
    return finding.against("random gates", ratio(study, "random", "shortgpt"))


@on_tuned("Routers alone beat the fixed mask drawn from their own skip rates, at equal cost (perplexity ratio)")
def beats_own_mask(study: StudyResult) -> Finding:
    dynamic = study.values("dynamic_modules").mean()
    note = f"{perplexities(study, {'own_mask': 'mask'})}; {dynamic:.0f} of 60 modules dynamic"
    return Finding.below(ratio(study, "skipgpt", "own_mask"), 1, note)


@on_tuned("The budget's penalty holds the sampled gates within 0.03 of it (share skipped in the last 20 steps)")
def sampled_budget(study: StudyResult) -> Finding:
    skipped = [trial.curves()["skipgpt/train/sparsity"].values[-20:].mean() for trial in study.trials]
    return Finding.within(mean_interval(skipped), BUDGET - 0.03, BUDGET + 0.03)


@on_recovered("LoRA lowers the perplexity of routers alone by 10% (ratio)")
def lora_gains_ten_percent(study: StudyResult) -> Finding:
    labels = {"dense_lora": "with LoRA: dense", "shortgpt_lora": "ShortGPT", "skipgpt_lora": "routers"}
    return Finding.below(ratio(study, "skipgpt_lora", "skipgpt"), 0.9, perplexities(study, labels))


@on_recovered("With the same LoRA for both, routers alone beat ShortGPT at equal cost (perplexity ratio)")
def leads_after_lora(study: StudyResult) -> Finding:
    return Finding.below(ratio(study, "skipgpt_lora", "shortgpt_lora"), 1)


TASKS = [
    Dataset(f"choice/{name}.jsonl.gz", how=f"Export the labelled evaluation split of {name} as JSON lines.")
    for name in ("openbookqa", "piqa", "boolq", "arc_easy", "arc_challenge", "winogrande", "hellaswag")
]
# The published figures are at a share of parameters.
AS_PUBLISHED = {"choice": TASKS, "budget_unit": "parameters", "lora.steps": 0}
LLAMA_25 = Arm(preset="paper", values=AS_PUBLISHED, gpus=1, seeds=3)
LLAMA_40 = Arm(preset="paper", values={**AS_PUBLISHED, "sparsity": 0.4}, gpus=1, seeds=3)
LLAMA_2 = Arm(
    preset="paper",
    values={
        **AS_PUBLISHED,
        "model": "meta-llama/Llama-2-7b-hf",
        "lora.steps": 10_000,
        "baselines": ["dense", "joint"],
    },
    gpus=1,
    seeds=3,
)
on_llama_3 = partial(claim, source="paper", scale="paper", setting="Llama-3.1-8B, 7 tasks, 3 seeds")
on_llama_2 = partial(
    claim, source="paper", scale="paper", setting="Llama-2-7B, 25%, 7 tasks, 3 seeds", arms={"study": LLAMA_2}
)


@on_llama_3(
    "At 25%, routers keep over 90% of dense accuracy", published="94.1% (second-hand)", arms={"study": LLAMA_25}
)
def keeps_accuracy_at_25(study: StudyResult) -> Finding:
    return Finding.above(ratio(study, "skipgpt", "dense", "mean_acc"), 0.9)


@on_llama_3(
    "At 40%, routers keep over 80% of dense accuracy", published="81.2% (second-hand)", arms={"study": LLAMA_40}
)
def keeps_accuracy_at_40(study: StudyResult) -> Finding:
    return Finding.above(ratio(study, "skipgpt", "dense", "mean_acc"), 0.8)


@on_llama_2("LoRA brings accuracy back to 98% of dense + LoRA", published="69.50 against 69.98 (second-hand)")
def lora_recovers_accuracy(study: StudyResult) -> Finding:
    return Finding.above(ratio(study, "skipgpt_lora", "dense_lora", "mean_acc"), 0.98)


@on_llama_2(
    "Two stages beat training routers and LoRA together (accuracy ratio)", published="69.50 against 48.16 (second-hand)"
)
def two_stages_beat_joint(study: StudyResult) -> Finding:
    return Finding.above(ratio(study, "skipgpt_lora", "joint", "mean_acc"), 1.0)
