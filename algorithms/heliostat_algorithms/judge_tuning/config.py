"""Judge tuning's settings, and the space of designs that they span."""

from itertools import pairwise, product
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from heliostat_algorithms.common.settings import Settings

Format = Literal["letter", "preference", "likert", "pair", "multi", "logprob"]
Output = Literal["lines", "json"]
Baseline = Literal["exhaustive", "random_search", "low_fidelity", "agreement_only"]
Temperature = Annotated[float, Field(ge=0, le=2)]
Price = Annotated[float, Field(ge=0)]


class Design(Settings):
    """Every decision about a judge but its model."""

    format: Format = "letter"
    temperature: Temperature = 0.0
    both_orders: bool = False
    example: bool = False
    own_answer: bool = False
    explanation: bool = False
    output: Output = "lines"

    def __str__(self) -> str:
        switches = [name.replace("_", " ") for name, value in self if value is True]
        temperature = [f"T={self.temperature:g}"] if self.temperature else []
        output = ["JSON"] if self.output == "json" else []
        return ", ".join([self.format, *temperature, *switches, *output])


class Space(Settings):
    """The options of each decision. The defaults are the paper's 640 designs for a model."""

    format: list[Format] = Field(
        ["letter", "preference", "likert", "pair", "multi"],
        min_length=1,
        description="Kinds of verdict, as [a,b]. logprob compares the letters' probabilities and generates nothing.",
    )
    temperature: list[Temperature] = Field(
        [0, 0.01, 0.1, 1], min_length=1, max_length=16, description="Sampling temperatures to try. 0 to 1 is usual."
    )
    both_orders: list[bool] = Field([False, True], min_length=1, description="Average over both orders of the answers.")
    example: list[bool] = Field([False, True], min_length=1, description="Show a worked example.")
    own_answer: list[bool] = Field([False, True], min_length=1, description="The judge first answers by itself.")
    explanation: list[bool] = Field([False, True], min_length=1, description="The judge explains before its verdict.")
    output: list[Output] = Field(
        ["lines", "json"], min_length=1, description="Forms of the reply: `field: value` lines, or a JSON schema."
    )

    def designs(self) -> list[Design]:
        """Every distinct design, starting with the one that has the first option of every decision."""
        options = {name: dict.fromkeys(values) for name, values in self}
        designs = []
        for values in product(*options.values()):
            design = Design(**dict(zip(options, values, strict=True)))
            if design.format == "logprob":  # it generates nothing, so the decisions about generating do not apply
                design = Design(format="logprob", both_orders=design.both_orders, example=design.example)
            designs.append(design)
        return list(dict.fromkeys(designs))


class Limits(Settings):
    max_characters: int = Field(
        12_000, ge=30, description="Characters shown of the instruction and both answers together. More cost more."
    )
    text_tokens: int = Field(
        192, ge=1, description="Tokens for an explanation or the judge's own answer. More cost more."
    )
    spare_tokens: int = Field(8, ge=0, description="Further tokens for each reply. A reasoning model needs many.")


class PairColumns(Settings):
    """The names of the data's columns, needed only where the usual ones are not found."""

    instruction: str | None = Field(None, description="The column of the instruction.")
    a: str | None = Field(None, description="The column of the first answer.")
    b: str | None = Field(None, description="The column of the second answer.")
    label: str | None = Field(None, description="The column that says which answer people preferred.")
    numbers: Literal["auto", "zero_one", "one_two"] = Field(
        "auto", description="Numeric labels: 0 is A, 1 is B and 0.5 a tie; or 1 is A, 2 is B and 0 a tie."
    )


class Replay(Settings):
    prices: dict[str, tuple[Price, Price]] = Field(
        {}, description="For each recorded model, dollars for a million tokens as [in,out]."
    )
    always_both: list[str] = Field([], description="Patterns of recorded strategies that always pay for both orders.")


class JudgeTuningConfig(Settings):
    space: Space = Space()
    rungs: int = Field(3, ge=1, le=12, description="Rounds of the search. The last sees all validation pairs.")
    eta: float = Field(
        3.0, gt=1, le=100, description="Each rung has 1/eta of the judges and eta times the pairs. 2 to 4 is usual."
    )
    schedule: list[tuple[PositiveInt, PositiveInt]] | None = Field(
        None,
        min_length=1,
        description="[judges,pairs] for each rung, in place of rungs and eta. The first rung's are drawn at random.",
    )
    extra_objectives: list[Literal["flip_rate", "length_bias"]] = Field(
        [], description="Further objectives to minimise. flip_rate makes the search ask every judge in both orders."
    )
    floor: float | None = Field(None, ge=0, lt=1, description="Judges at or under this agreement rank last.")
    max_failures: float = Field(0.2, ge=0, lt=1, description="A judge whose calls fail on more of the pairs is out.")
    min_agreement: float | None = Field(
        None,
        ge=0,
        le=1,
        description="Choose the cheapest judge that reaches this agreement, and not the most accurate.",
    )
    test_share: float = Field(0.35, gt=0, lt=1, description="The share of the pairs held out, by instruction.")
    max_pairs: int | None = Field(None, ge=4, description="Tune and test on at most this many pairs, drawn at random.")
    baselines: list[Baseline] | None = Field(
        None, description="Other searches to run. Default: all for recorded or simulated judges, and else none."
    )
    reference_agreement: float = Field(0.5, ge=0, lt=1, description="Hypervolume counts agreement above this.")
    reference_dollars: float = Field(0.1, gt=0, description="Hypervolume counts decades of cost a pair below this.")
    limits: Limits = Limits()
    columns: PairColumns = PairColumns()
    replay: Replay = Replay()

    @model_validator(mode="after")
    def _schedule_narrows(self) -> Self:
        if any(later[0] > earlier[0] or later[1] <= earlier[1] for earlier, later in pairwise(self.schedule or [])):
            raise ValueError("schedule: each rung needs more pairs than the one before, and no more judges")
        return self
