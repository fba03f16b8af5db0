"""Exemplar selection's settings."""

import re
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from heliostat_algorithms.common.settings import Settings

Strategy = Literal["auto", "case", "halving", "random_search", "exhaustive"]
PerQuery = Literal["static", "knn", "mmr"]
Baseline = Literal["zero_shot", "random_set", "random_search", "case", "halving", "exhaustive", "nearest", "knn", "mmr"]
LISTABLE_ARMS = 10_000  # up to here all arms' features are computed; beyond, only those of the arms drawn


class BanditConfig(Settings):
    challengers: int = Field(
        5, ge=1, le=1000, description="Length m' of the shortlist. Longer misses fewer good sets, and computes more."
    )
    ridge: float = Field(1.0, gt=0, description="Ridge lambda of the least-squares estimate. Higher shrinks it more.")
    sigma: float = Field(0.1, gt=0, description="The assumed noise of a reward. Higher pulls more before stopping.")
    delta: float = Field(
        0.05, gt=0, lt=1, description="Error level of the gap index, which is no guarantee. Lower pulls more."
    )
    epsilon: float = Field(0.02, ge=0, description="Stop once no challenger can lead by more. Higher stops sooner.")
    patience: int = Field(20, ge=0, description="Rounds without change in the top sets that stopping also needs.")
    pulls: int = Field(1500, ge=1, description="The most pulls. A repeated pull makes no call.")


class Synthetic(Settings):
    """The linear bandit of data=builtin:bandit. Its reward is the first feature, plus noise."""

    dimensions: int = Field(3, ge=1, le=256, description="Features of an arm. More take more pulls.")
    unit_vectors: bool = Field(False, description="Draw arms on the sphere, and not from N(0, I/d).")
    noise: float = Field(0.5, ge=0, description="Standard deviation of a reward. Higher takes more pulls.")


class Template(Settings):
    instruction: str | None = Field(
        None, description="The prompt's first paragraph. Default: one that lists the labels."
    )
    example: str = Field("Input: {input}\nAnswer: {output}", description="The layout of an exemplar and of the query.")
    chat: bool = Field(False, description="Put a local model's chat template around the prompt.")

    @field_validator("example")
    @classmethod
    def _has_both_places(cls, example: str) -> str:
        if re.findall(r"\{(input|output)\}", example) != ["input", "output"]:
            raise ValueError("must hold {input} and then {output}, once each")
        return example


class Scoring(Settings):
    scorer: str = Field(
        "auto",
        description="The scorer: label, exact, last_number, regex, or module:attribute for score(reply, target).",
    )
    pattern: str | None = Field(None, description="For regex: its last match (or that match's first group) answers.")
    max_tokens: int = Field(256, ge=1, description="Tokens in the longest reply. One that is cut off is a failed call.")
    calibrate: bool = Field(False, description="Subtract each label's mean log-probability over the validation items.")
    votes: int = Field(1, ge=1, le=128, description="Samples to vote over, on test items and when applied.")
    vote_temperature: float = Field(0.7, gt=0, le=2, description="Temperature of the votes. 0.5 to 1 is usual.")

    @model_validator(mode="after")
    def _is_known(self) -> Self:
        if self.scorer not in ("auto", "label", "exact", "last_number", "regex") and ":" not in self.scorer:
            raise ValueError(
                f"scorer must be label, exact, last_number, regex or module:attribute, not {self.scorer!r}"
            )
        if (self.scorer == "regex") != (self.pattern is not None):
            raise ValueError("scorer=regex and pattern go together")
        try:
            re.compile(self.pattern or "")
        except re.error as error:
            raise ValueError(f"pattern is not a regular expression: {error}") from None
        return self


class ExampleColumns(Settings):
    """The names of the data's columns, needed only where the usual ones are not found."""

    input: str | None = Field(None, description="The column of the input.")
    target: str | None = Field(None, description="The column of the right answer.")
    rationale: str | None = Field(None, description="The column of the reasoning that leads to it.")
    options: str | None = Field(None, description="The column that lists a question's options.")


class SelectionConfig(Settings):
    calls: int = Field(640, ge=1, description="The search's budget of calls. Baselines and testing come on top.")
    shots: int = Field(5, ge=1, le=256, description="Exemplars k in a set. 4 to 8 is usual.")
    top: int = Field(3, ge=1, le=100, description="Sets m that are returned. More take more calls to confirm.")
    arms: int = Field(1000, ge=1, le=10**15, description="Sets to search among. They are drawn only when needed.")
    validation: int = Field(40, ge=2, description="Items that the search scores a set on. More are surer and dearer.")
    test: int = Field(150, ge=2, description="Held-out items to test on. More narrow the intervals.")
    pool: int = Field(1000, ge=1, le=100_000, description="The most examples to draw exemplars from.")
    deliver: Literal["best", "prompt", "classifier", "blend"] = Field(
        "best", description="What answers a label task: the prompt, a plain classifier, their blend, or the best."
    )
    choosing: int = Field(
        200, ge=1, description="Examples of the pool, at a call each, that weigh the blend and choose what to deliver."
    )
    strategy: Strategy = Field(
        "auto", description="The search. auto runs CASE if its features predict scores, and else halving."
    )
    groups: Literal["clusters", "labels"] = Field(
        "clusters", description="The groups of the pool. A set has one exemplar from each."
    )
    features: list[str] = Field(
        [],
        description="A set's features: similarity, vote, coverage, length or module:attribute. Default: vote for "
        "labels.",
    )
    standardise: bool = Field(True, description="Standardise the features and add an intercept; the paper does not.")
    reward: Literal["score", "logprob"] = Field(
        "score", description="A set's reward: its score, or the log-probability of the right label."
    )
    length_penalty: float = Field(0.0, ge=0, description="Taken off a set's reward for each 1,000 tokens of it.")
    max_failures: float = Field(0.2, ge=0, lt=1, description="A set whose calls fail on more of the items is out.")
    per_query: PerQuery = Field("static", description="Use the best set, or choose among the top sets for each query.")
    baselines: list[Baseline] = Field(
        ["zero_shot", "random_set", "random_search"],
        description="Other prompts and searches to score on the test items.",
    )
    random_sets: int = Field(1, ge=1, le=1000, description="The sets that the baseline random_set averages over.")
    labels: dict[str, str] = Field({}, description="The word that the model sees for a label, as labels.LOC=location.")
    columns: ExampleColumns = ExampleColumns()
    template: Template = Template()
    scoring: Scoring = Scoring()
    bandit: BanditConfig = BanditConfig()
    synthetic: Synthetic = Synthetic()

    @model_validator(mode="after")
    def _can_finish(self) -> Self:
        if self.calls < (least := 2 * self.top * self.validation):
            raise ValueError(f"calls={self.calls} is too few: a search needs 2 x top x validation = {least}")
        if "exhaustive" in (self.strategy, *self.baselines) and self.arms > LISTABLE_ARMS:
            raise ValueError(f"arms: exhaustive search takes at most {LISTABLE_ARMS:,}")
        if self.strategy == "exhaustive" and self.calls < self.arms * self.validation:
            raise ValueError(f"calls: exhaustive search needs arms x validation = {self.arms * self.validation}")
        return self
