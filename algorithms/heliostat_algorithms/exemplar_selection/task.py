"""How a question is put to the model, and how its answer is read and scored."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Self

from heliostat_algorithms.common.llm.calls import Reply, Request
from heliostat_algorithms.common.questions import split_cue
from heliostat_algorithms.common.settings import Settings, resolve
from heliostat_algorithms.exemplar_selection.config import Scoring, SelectionConfig, Template
from heliostat_algorithms.exemplar_selection.examples import Example, Exemplars
from heliostat_base.errors import UsageError

_MOST_LABELS = 100
_NUMBER = re.compile(r"(?:(?<![\w)])-)?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?")
_PLACES = re.compile(r"\{(?:input|output)\}")
_LEAD = re.compile(r"(#+ )?[A-Z]\w*:")
_CONCLUSION = "So the answer is"


class Task(Settings):
    """Puts questions and reads answers. With `by_logprobs` the model weighs the labels, and otherwise writes."""

    template: Template = Template()
    scoring: Scoring = Scoring(scorer="exact")
    labels: tuple[str, ...] = ()
    by_logprobs: bool = False

    @classmethod
    def of(cls, examples: Sequence[Example], config: SelectionConfig, *, is_local: bool) -> Self:
        scoring, targets = config.scoring, sorted({example.target for example in examples})
        scorer, are_numbers = scoring.scorer, all(_NUMBER.fullmatch(target) for target in targets)
        if scorer == "auto":
            are_classes = len(targets) <= min(_MOST_LABELS, len(examples) / 4)
            is_reasoned = any(example.rationale for example in examples)
            by_text = "last_number" if are_numbers else "exact"
            scorer = "label" if are_classes and not is_reasoned else by_text
        if scorer == "label" and not 2 <= len(targets) <= _MOST_LABELS:
            raise UsageError(f"A label task needs 2 to {_MOST_LABELS} labels, and the examples have {len(targets)}.")
        if scorer == "last_number" and (odd := [target for target in targets if not _NUMBER.search(target)]):
            raise UsageError(f"scoring.scorer=last_number, but the target {odd[0]!r:.60} holds no number.")
        needs_logprobs = scoring.calibrate or config.reward == "logprob"
        if scorer != "label" and (needs_logprobs or config.groups == "labels"):
            raise UsageError(f"calibrate, reward=logprob and groups=labels need labels, and the scorer is {scorer}.")
        if scorer != "label" and config.deliver in ("classifier", "blend"):
            raise UsageError(f"deliver={config.deliver} needs labels, and the scorer is {scorer}.")
        task = cls(
            template=config.template,
            scoring=scoring.model_copy(update={"scorer": scorer}),
            labels=tuple(targets) if scorer == "label" else (),
            by_logprobs=scorer == "label" and (is_local or needs_logprobs),
        )
        task.scorer()  # a user's scorer that cannot be loaded must fail before a call is paid for
        return task

    def prompt(self, exemplars: Exemplars, query: str) -> str:
        after = self.template.example.partition("{output}")[2]
        shown = [self._asked(each.input) + self._output(each) + after for each in exemplars]
        instruction = self.template.instruction
        if instruction is None and self.labels:
            instruction = f"Answer with one of these labels and nothing else: {', '.join(self.labels)}."
        return "\n\n".join(filter(None, [instruction, *shown, self._asked(query).rstrip(" ")]))

    def requests(self, exemplars: Exemplars, query: str, *, voting: bool = False) -> list[Request]:
        prompt, chat = self.prompt(exemplars, query), self.template.chat
        if self.by_logprobs:
            return [Request(prompt, choices=self.labels, chat=chat)]
        # A model that continues text goes on to invent the next example.
        start = self.template.example.partition("{input}")[0].strip()
        if self._is_whole(query) or self._has_lead(query):
            start = lead[0] if (lead := _LEAD.match(query)) else ""
        next_example = f"\n{start}" if start else "\n\n"
        stop = "\n" if self.labels else next_example
        votes = self.scoring.votes if voting else 1
        temperature = self.scoring.vote_temperature if votes > 1 else 0.0
        limit = self.scoring.max_tokens
        return [Request(prompt, limit, temperature, sample, (stop,), chat=chat) for sample in range(votes)]

    def prediction(self, replies: Sequence[Reply], offsets: Sequence[float] = ()) -> str | None:
        """The commonest answer, or None if every call failed. `offsets` come off the labels' log-probabilities."""
        answers = Counter(self._answer(reply, offsets) for reply in replies if not reply.failure)
        return answers.most_common(1)[0][0] if answers else None

    def scorer(self) -> Callable[[str, str], float]:
        """The function that scores a prediction against a target."""
        if ":" in self.scoring.scorer:
            return resolve("scoring.scorer", self.scoring.scorer)
        of_text = _last_number if self.scoring.scorer == "last_number" else _normalised
        same = str if self.labels else of_text
        return lambda prediction, target: bool(prediction) and same(prediction) == same(target)

    def _is_whole(self, text: str) -> bool:
        """Whether the input already ends in a cue for the answer: a usual one, or the template's."""
        between = _PLACES.split(self.template.example)[1].rstrip()
        return bool(split_cue(text)[1]) or (between.endswith(":") and "\n" in between and text.endswith(between))

    def _has_lead(self, text: str) -> bool:
        """Whether the input starts with a word such as `Question:`, where the template would put its own."""
        before = _PLACES.split(self.template.example)[0]
        return bool(_LEAD.fullmatch(before.strip())) and text.startswith((before, "Question: ", "Q: "))

    def _asked(self, text: str) -> str:
        """All that comes before the answer. What the input has of the template already is not added again."""
        if self._is_whole(text):
            return f"{text.rstrip()} "
        before, between, _ = _PLACES.split(self.template.example)
        return (text if self._has_lead(text) else before + text) + between

    def _output(self, example: Example) -> str:
        is_reasoned = example.rationale and not self.labels
        return f"{example.rationale}\n{_CONCLUSION} {example.target}" if is_reasoned else example.target

    def _answer(self, reply: Reply, offsets: Sequence[float]) -> str:
        if self.by_logprobs:
            shifts = offsets or [0.0] * len(self.labels)
            return self.labels[max(range(len(shifts)), key=lambda label: reply.logprobs[label] - shifts[label])]
        text = reply.text.strip()
        match self.scoring.scorer:
            case "label":
                text = text.removeprefix(self.template.example.split("{input}")[1].partition("{output}")[0].strip())
                spelt = {label.casefold(): label for label in self.labels}
                return spelt.get(text.strip().casefold()) or spelt.get(text.strip(" .*'\"").casefold(), text)
            case "exact":
                return text.rpartition(_CONCLUSION)[2].strip().partition("\n")[0]
            case "last_number":
                return _last_number(text)
            case "regex":
                matches = list(re.finditer(str(self.scoring.pattern), text))
                return (matches[-1][min(1, matches[-1].re.groups)] or "") if matches else ""
        return text


def _last_number(text: str) -> str:
    numbers = _NUMBER.findall(text)
    return f"{Decimal(numbers[-1].replace(',', '')).normalize():f}" if numbers else ""


def _normalised(text: str) -> str:
    """The text without case, articles and the punctuation around words. A sign or a decimal point still counts."""
    marks = string.punctuation.translate(str.maketrans("", "", "-+#%"))
    words = [word.strip(marks) or word for word in unicodedata.normalize("NFKC", text).casefold().split()]
    return " ".join([word for word in words if word not in ("a", "an", "the")] or words)
