"""The result: a few-shot prompt that can be saved, loaded and applied."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

from heliostat_algorithms.common.llm.calls import Estimate, Prices
from heliostat_algorithms.common.llm.client import Client
from heliostat_algorithms.common.llm.config import ModelSpec, portable
from heliostat_algorithms.common.llm.saving import Saved
from heliostat_algorithms.common.records import write_json_lines
from heliostat_algorithms.exemplar_selection.config import PerQuery, SelectionConfig
from heliostat_algorithms.exemplar_selection.embeddings import TFIDF, Embeddings, choose_sets
from heliostat_algorithms.exemplar_selection.examples import Example, Exemplars
from heliostat_algorithms.exemplar_selection.problem import Problem, asking
from heliostat_algorithms.exemplar_selection.selection import Selected
from heliostat_algorithms.exemplar_selection.task import Task
from heliostat_base.errors import UsageError


class FewShotPrompt(Saved):
    """A saved prompt. `sets` are best first. `corpus` is what TF-IDF was fitted to, if that chooses a query's set."""

    FILE = "prompt.json"
    task: Task
    sets: list[Exemplars]
    offsets: list[float] = []  # noqa: RUF012
    per_query: PerQuery = "static"
    embedder: str = TFIDF
    corpus: list[str] = []  # noqa: RUF012

    @classmethod
    def of(cls, config: SelectionConfig, problem: Problem, selected: Selected, model: ModelSpec, embedder: str) -> Self:
        needs_corpus = config.per_query != "static" and embedder == TFIDF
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
        )

    def save(self, folder: Path) -> None:
        super().save(folder)
        (folder / "prompt.txt").write_text(self.task.prompt(self.sets[0], "{input}"), "utf-8")

    def texts(self, inputs: Sequence[str]) -> list[str]:
        """The whole prompt for each input, to send to any model."""
        return [self.task.prompt(exemplars, text) for exemplars, text in zip(self._sets(inputs), inputs, strict=True)]

    def apply(self, inputs: Sequence[str], client: Client | None = None) -> list[str | None]:
        """The saved model's answer to each input, or None where the call failed."""
        client = client or Client()
        answer = asking(client, client.open({self.name: self.model})[self.name], self.task)
        queries = list(zip(self._sets(inputs), map(Example, inputs), strict=True))
        return [self.task.prediction(replies, self.offsets) for replies in answer(queries, True)]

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
        requests = (each for item in items for each in self.task.requests(self.sets[0], item.input, voting=True))
        return sum((Estimate.of(each, Prices.stated_by(self.model)) for each in requests), Estimate())

    def _sets(self, inputs: Sequence[str]) -> list[Exemplars]:
        if self.per_query == "static":
            return [self.sets[0]] * len(inputs)
        shown = [example.input for exemplars in self.sets for example in exemplars]
        embeddings = Embeddings(self.embedder, self.corpus, [*shown, *inputs])
        places = choose_sets(self.sets, [*map(Example, inputs)], embeddings, self.per_query)
        return [self.sets[place] for place in places]
