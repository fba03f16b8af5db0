"""Claims on k-center. A ratio is taken seed by seed, and times are CPU seconds on one thread."""

import gzip
import json
from functools import cache, partial
from itertools import islice
from pathlib import Path

import numpy as np

from heliostat.claims import Arm, Dataset, Finding, claim, every_run
from heliostat.claims.datasets import Unavailable
from heliostat.results import StudyResult
from heliostat.statistics import Interval, mean_interval, ratio_interval
from heliostat.storage.home import DEFAULT_HOME, Home

PLACES = Dataset(
    "geonames_cities/cities500.csv.gz",
    how="Save the latitude and longitude of GeoNames' cities500 extract (geonames.org, CC BY 4.0) as gzipped CSV.",
)
TITLES = Dataset("tib-titles/trn.json.gz", how="TIB's catalogue titles, as docs/methods/elmo.md describes them.")
EMBEDDER, EMBEDDED_TITLES = "sentence-transformers/all-MiniLM-L6-v2", 20_000

RIVALS = {"method": "hashing", "baselines": ["gonzalez", "sampling", "uniform", "grid"]}
ZIPF = Arm(values=RIVALS, seeds=5)
CITIES = Arm(values={**RIVALS, "data": PLACES}, seeds=5)
MANY_CITIES = Arm(
    values={"method": "hashing", "data": PLACES, "k": 2000, "baselines": ["gonzalez", "uniform"]},
    seeds=5,
    max_concurrent=1,
)
SPHERE = Arm(values={"method": "hashing", "generated": {"shape": "sphere", "rows": 20_000, "dimensions": 128}}, seeds=3)


def embed(titles: list[str]) -> np.ndarray:
    """The mean of each title's token states, as the model's makers pool them."""
    import torch
    from transformers import AutoModel, AutoTokenizer

    try:
        tokenizer, model = AutoTokenizer.from_pretrained(EMBEDDER), AutoModel.from_pretrained(EMBEDDER)
    except OSError as error:
        raise Unavailable(f"Cannot load {EMBEDDER}: {error}") from None
    vectors = np.empty((len(titles), model.config.hidden_size), np.float32)
    by_length = np.argsort([len(ids) for ids in tokenizer(titles, truncation=True)["input_ids"]], kind="stable")
    for rows in np.array_split(by_length, len(titles) // 64):
        batch = tokenizer([titles[row] for row in rows], padding=True, truncation=True, return_tensors="pt")
        with torch.inference_mode():
            mask = batch["attention_mask"][..., None]
            vectors[rows] = ((model(**batch).last_hidden_state * mask).sum(1) / mask.sum(1)).numpy()
    return vectors


@cache
def embeddings() -> Arm:
    home = Home.open()
    path = (home.root.local or Path(DEFAULT_HOME).expanduser()) / "data" / "tib-titles" / "embeddings.npy"
    if not path.exists():
        with gzip.open(TITLES.locate(home), "rt", encoding="utf-8") as lines:
            vectors = embed([json.loads(line)["title"] for line in islice(lines, EMBEDDED_TITLES)])
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, vectors)
    values = {"data": str(path), "metric": "cosine", "k": 500, "baselines": ["gonzalez", "uniform", "hashing"]}
    return Arm(values=values, seeds=5, max_concurrent=1)


def ratios(study: StudyResult, method: str, over: str = "gonzalez", metric: str = "radius") -> np.ndarray:
    return study.values(f"{method}/{metric}") / study.values(f"{over}/{metric}")


def radius(study: StudyResult, method: str, over: str = "gonzalez") -> Interval:
    return mean_interval(ratios(study, method, over))


def speedup(study: StudyResult, method: str) -> Interval:
    return ratio_interval(study.values("gonzalez/seconds"), study.values(f"{method}/seconds"))


def seconds(study: StudyResult, method: str) -> str:
    return f"{study.values(f'{method}/seconds').mean():.2f} s"


def coresets_are_close(study: StudyResult) -> Finding:
    larger = np.maximum(ratios(study, "hashing"), ratios(study, "sampling"))
    note = "; ".join(f"{name} {ratios(study, name).mean():.3g}" for name in ("hashing", "sampling", "grid"))
    return Finding.below(mean_interval(larger), 1.3, note).against(UNIFORM, radius(study, "uniform"))


CLOSE = "Hashing and sampling coresets stay within 1.3 times Gonzalez's radius (the larger ratio)"
UNIFORM = "a uniform sample of a coreset's size"
RECALLED = "about 1.3 (recalled)"

on_embeddings = partial(
    claim, setting="20,000 catalogue titles as MiniLM's 384 numbers, k = 500, 5 seeds", arms={"study": embeddings}
)
on_zipf = partial(
    claim, setting="50,000 rows of 32 numbers in 200 Zipf clusters, k = 223, 5 seeds", arms={"study": ZIPF}
)
on_cities = partial(claim, setting="234,908 places, k = 484, 5 seeds", arms={"study": CITIES})
on_many_cities = partial(claim, setting="234,908 places, k = 2,000, 5 seeds", arms={"study": MANY_CITIES})


@on_embeddings("The default, batched, has a smaller radius than Gonzalez on a uniform sample of 5,000 rows (ratio)")
def rival(study: StudyResult) -> Finding:
    note = f"{seconds(study, 'batched')} against {seconds(study, 'uniform')}"
    return Finding.below(radius(study, "batched", over="uniform"), 1, note)


@on_embeddings("Batched Gonzalez is 5 times faster than plain Gonzalez, within 1.3 times its radius (times faster)")
def five_times_faster_on_embeddings(study: StudyResult) -> Finding:
    worst = ratios(study, "batched").max()
    note = f"{seconds(study, 'batched')} against {seconds(study, 'gonzalez')}; radius at most {worst:.4f} times"
    if worst >= 1.3:
        return Finding.below(every_run(ratios(study, "batched")), 1.3, note)
    return Finding.above(speedup(study, "batched"), 5, note)


@on_embeddings("Hashing is 4 times faster than plain Gonzalez on embeddings", source="paper", published="up to 4")
def hashing_is_fast_on_embeddings(study: StudyResult) -> Finding:
    note = f"radius {radius(study, 'hashing')} times Gonzalez's; a uniform sample's is {radius(study, 'uniform')}"
    return Finding.above(speedup(study, "hashing"), 4, note)


@on_zipf(CLOSE, source="paper", gated=True, published=RECALLED)
def close_on_clusters(study: StudyResult) -> Finding:
    return coresets_are_close(study)


@on_cities(CLOSE, source="paper", gated=True, published=RECALLED)
def close_on_cities(study: StudyResult) -> Finding:
    return coresets_are_close(study)


@on_many_cities(
    "Hashing is 4 times faster than plain Gonzalez in 3 dimensions, with the same kernel",
    source="paper",
    published="up to 4",
)
def four_times_faster(study: StudyResult) -> Finding:
    return Finding.above(speedup(study, "hashing"), 4, f"Gonzalez takes {seconds(study, 'gonzalez')}")


@on_many_cities("Hashing's radius is within 1.3 times Gonzalez's (ratio)", gated=True)
def at_a_similar_radius(study: StudyResult) -> Finding:
    note = f"Gonzalez's is {study.values('gonzalez/radius')[0]:.1f} km"
    return Finding.below(radius(study, "hashing"), 1.3, note).against(UNIFORM, radius(study, "uniform"))


@claim(
    "Hashing beats a uniform sample by 5% where there is no structure (ratio of their radii)",
    setting="20,000 rows on the sphere in 128 dimensions, k = 141, 3 seeds",
    arms={"study": SPHERE},
)
def pays_without_structure(study: StudyResult) -> Finding:
    note = f"uniform is {radius(study, 'uniform')} times Gonzalez"
    return Finding.below(radius(study, "hashing", over="uniform"), 0.95, note)
