"""The result: a few-shot prompt that can be saved, loaded and applied."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

from heliostat_algorithms.common.llm.calls import Estimate, Prices, Reply
from heliostat_algorithms.common.llm.client import Client
from heliostat_algorithms.common.llm.config import ModelSpec, portable
from heliostat_algorithms.common.llm.saving import Saved
from heliostat_algorithms.common.records import write_json_lines
from heliostat_algorithms.exemplar_selection.classifier import TextClassifier, opinions_of
from heliostat_algorithms.exemplar_selection.config import PerQuery, SelectionConfig
from heliostat_algorithms.exemplar_selection.embeddings import TFIDF, Embeddings, choose_sets
from heliostat_algorithms.exemplar_selection.examples import Example, Exemplars
from heliostat_algorithms.exemplar_selection.problem import Problem, asking
from heliostat_algorithms.exemplar_selection.selection import Selected
from heliostat_algorithms.exemplar_selection.task import Task
from heliostat_base.errors import UsageError


class FewShotPrompt(Saved):
    """A saved prompt. `sets` are best first. `corpus` is what TF-IDF was fitted to, if that is the embedder in use.

    With a `classifier`, `apply` answers by that, and asks the model only if it is a blend.
    """

    FILE = "prompt.json"
    task: Task
    sets: list[Exemplars]
    offsets: list[float] = []  # noqa: RUF012
    per_query: PerQuery = "static"
    embedder: str = TFIDF
    corpus: list[str] = []  # noqa: RUF012
    classifier: TextClassifier | None = None

    @classmethod
    def of(cls, config: SelectionConfig, problem: Problem, selected: Selected, model: ModelSpec, embedder: str) -> Self:
        classifier = selected.delivery.classifier
        needs_corpus = (config.per_query != "static" or classifier) and embedder == TFIDF
        return cls(
            name=problem.name,
            model=model,
            validation=selected.validation[0],
            task=problem.task,
            sets=selected.sets,
            offsets=selected.offsets,
            per_query=config.per_query,
            embedder=portable(embedder),
            corpus=[each.input for each in problem.split.pool] if needs_corpus else [],
            classifier=classifier,
        )

    def save(self, folder: Path) -> None:
        super().save(folder)
        (folder / "prompt.txt").write_text(self.task.prompt(self.sets[0], "{input}"), "utf-8")

    def texts(self, inputs: Sequence[str]) -> list[str]:
        """The whole prompt for each input, to send to any model."""
        return [self.task.prompt(exemplars, text) for exemplars, text in zip(self._sets(inputs), inputs, strict=True)]

    def apply(self, inputs: Sequence[str], client: Client | None = None) -> list[str | None]:
        """The delivered answer to each input. A prompt alone gives None where the call failed."""
        replies = self._replies(inputs, client or Client()) if self._asks_the_model else []
        if not (self.classifier and inputs):
            return [self.task.prediction(each, self.offsets) for each in replies]
        known = [each.input for each in self.classifier.examples]
        scores = self.classifier.scores(
            [*map(Example, inputs)], Embeddings(self.embedder, self.corpus, [*known, *inputs])
        )
        opinions = opinions_of(self.task, replies) if replies else None
        return [self.task.labels[place] for place in self.classifier.choices(scores, opinions)]

    @property
    def _asks_the_model(self) -> bool:
        return not self.classifier or self.classifier.model_weight > 0

    def _replies(self, inputs: Sequence[str], client: Client) -> list[list[Reply]]:
        answer = asking(client, client.open({self.name: self.model})[self.name], self.task)
        return answer(list(zip(self._sets(inputs), map(Example, inputs), strict=True)), True)

    def answer(self, items: Sequence[Example], client: Client, path: Path) -> dict[str, float]:
        """Write each item's answer as JSON lines. Returns their counts, and the score of those that have a target."""
        answered = list(zip(items, self.apply([item.input for item in items], client), strict=True))
        write_json_lines(path, [{"id": item.id, "input": item.input, "prediction": text} for item, text in answered])
        results: dict[str, float] = {"items": len(items), "failed": sum(text is None for _, text in answered)}
        if results["failed"] == len(items):
            raise UsageError(f"{self.name} gave no answer.")
        scorer = self.task.scorer()
        if scores := [scorer(text, item.target) for item, text in answered if item.target and text is not None]:
            results["score"] = sum(scores) / len(scores)
        return results

    def estimate(self, items: Sequence[Example]) -> Estimate:
        if not self._asks_the_model:
            return Estimate()
        requests = (each for item in items for each in self.task.requests(self.sets[0], item.input, voting=True))
        return sum((Estimate.of(each, Prices.stated_by(self.model)) for each in requests), Estimate())

    def _sets(self, inputs: Sequence[str]) -> list[Exemplars]:
        if self.per_query == "static":
            return [self.sets[0]] * len(inputs)
        shown = [example.input for exemplars in self.sets for example in exemplars]
        embeddings = Embeddings(self.embedder, self.corpus, [*shown, *inputs])
        places = choose_sets(self.sets, [*map(Example, inputs)], embeddings, self.per_query)
        return [self.sets[place] for place in places]
