"""The client: looks a request up, and else pays for it once, within the cap."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from heliostat_algorithms.common.llm.batching import Batch, batches
from heliostat_algorithms.common.llm.cache import DEFAULT_LOCATION, Cache
from heliostat_algorithms.common.llm.calls import CUT_OFF, EMPTY, NO_LOGPROBS, Model, Reply, Request
from heliostat_algorithms.common.llm.config import ClientConfig, Endpoint, ModelSpec
from heliostat_algorithms.common.llm.endpoint import EndpointModel
from heliostat_algorithms.common.llm.local import LocalModel
from heliostat_algorithms.common.llm.meter import Meter
from heliostat_base.errors import UsageError

Call = tuple[Model, Request]

MAX_FAILURES_IN_A_ROW = 20
_STORED = ("text", "logprobs", "input_tokens", "output_tokens", "failure")
_ROOM_ADVICE = "Raise the limit on a reply's tokens or, if the model reasons, llm.reasoning_tokens. "


class CapReached(UsageError):
    pass


class ModelDown(UsageError):
    pass


class Client:
    """Asks models through a cache and under a spending cap. `cache` is the default place for replies."""

    def __init__(
        self, config: ClientConfig | None = None, *, cache: str | Path = DEFAULT_LOCATION, device: str = "cpu"
    ) -> None:
        self.config, self.device = config or ClientConfig(), device
        self.meter = Meter(self.config.max_dollars)
        self.undelivered: dict[str, str] = {}  # failures by key; this run does not ask for them again
        self._unusable: dict[str, dict[str, Any]] = {}  # likewise, the replies that were paid for and are no answer
        self._location = self.config.cache or cache
        self._counted: set[str] = set()
        self._failures_in_a_row: Counter[str] = Counter()
        self._down: dict[str, str] = {}  # the last failure of each model that is asked no more

    @cached_property
    def cache(self) -> Cache:
        return Cache(self._location)

    @property
    def uncached_failures(self) -> int:
        return len(self.undelivered) + len(self._unusable)

    def open(self, specs: Mapping[str, ModelSpec]) -> dict[str, Model]:
        """Open a trial's models together, so that the local ones can share the GPUs out."""
        local_count = sum(not isinstance(spec, Endpoint) for spec in specs.values())
        return {
            name: EndpointModel(name, spec, self.config.reasoning_tokens)
            if isinstance(spec, Endpoint)
            else LocalModel(name, spec, self.config, self.cache, device=self.device, among=local_count)
            for name, spec in specs.items()
        }

    def ask(self, calls: Sequence[Call]) -> list[Reply]:
        """A reply for each call, in order. A failed call is a reply with a `failure`."""
        replies = [reply for reply in self.ask_within_cap(calls) if reply is not None]
        if len(replies) < len(calls):
            raise CapReached(
                f"The next calls could pass the spending cap of ${self.meter.max_dollars:g} "
                f"(${self.meter.dollars:.4g} is used). Raise llm.max_dollars: the replies so far are cached, "
                "and will not be paid for again."
            )
        return replies

    def ask_within_cap(self, calls: Sequence[Call]) -> list[Reply | None]:
        """Like `ask`, with None for each call that the cap left unmade."""
        keys = [request.key(model.identity) for model, request in calls]
        distinct = dict(zip(keys, calls, strict=True))
        records = self.cache.read_all(list(distinct))
        replies: dict[str, Reply | None] = {}
        missing: dict[Model, Batch] = defaultdict(dict)
        for (key, (model, request)), record in zip(distinct.items(), records, strict=True):
            if key in self.undelivered:
                replies[key] = self._reuse(model, key, Reply.undelivered(self.undelivered[key]))
            elif key in self._unusable:
                replies[key] = self._reuse(model, key, _priced(model, Reply(**self._unusable[key])))
            elif record is not None and _lasts(model, record["failure"]):
                replies[key] = self._reuse(model, key, _priced(model, Reply(**record)))
            else:
                missing[model][key] = request
        replies |= self._buy_all(missing)
        return [replies[key] for key in keys]

    def state(self) -> dict[str, Any]:
        """Return what a resumed trial cannot learn from the cache."""
        return {"undelivered": self.undelivered, "unusable": self._unusable, "unconfirmed": self.meter.unconfirmed}

    def restore(self, state: dict[str, Any]) -> None:
        self.undelivered, self.meter.unconfirmed = state["undelivered"], state["unconfirmed"]
        self._unusable = state.get("unusable", {})

    def totals(self) -> dict[str, float]:
        """Metrics that do not depend on what was cached."""
        usages = self.meter.usage.values()
        names = "calls", "failed", "input_tokens", "output_tokens", "dollars"
        return {f"llm/{name}": sum(getattr(each, name) for each in usages) for name in names} if usages else {}

    @contextmanager
    def reporting_to(self, folder: Path) -> Iterator[Self]:
        """Write usage.json to `folder` at the end, even after an error, which gains the commonest failure."""
        try:
            yield self
        except UsageError as error:
            if isinstance(error, CapReached | ModelDown) or not self.meter.failures:
                raise
            ((cause, count),) = self.meter.failures.most_common(1)
            raise UsageError(f"{error} {count} calls failed with: {cause}.") from None
        finally:
            if self.meter.usage:
                models = {name: asdict(usage) for name, usage in self.meter.usage.items()}
                document = {"models": models, "unconfirmed": self.meter.unconfirmed, "failures": self.meter.failures}
                (folder / "usage.json").write_text(json.dumps(document, indent=2))

    def _reuse(self, model: Model, key: str, reply: Reply) -> Reply | None:
        if key not in self._counted:
            with self.meter.reserving(reply.dollars) as granted:
                if not granted:
                    return None
                self.meter.count(model.name, reply, cached=reply.delivered)
                self._counted.add(key)
        return reply

    def _buy_all(self, missing: dict[Model, Batch]) -> dict[str, Reply | None]:
        replies: dict[str, Reply | None] = {}
        with ExitStack() as stack:
            pending = []
            for model, requests in missing.items():
                pool = ThreadPoolExecutor(model.concurrency)
                stack.callback(pool.shutdown, cancel_futures=True)  # after an error, calls in flight are still stored
                pending += [pool.submit(self._buy, model, batch) for batch in batches(requests, model.batch_size)]
            for done in as_completed(pending):
                replies |= done.result()
        return replies

    def _buy(self, model: Model, batch: Batch) -> dict[str, Reply | None]:
        self._refuse_if_down(model)
        short_of_room: Batch = {}
        with self.cache.locked(batch):
            records = {key: self.cache.read(key) for key in batch}  # another run may have paid meanwhile
            arrived = {key: record for key, record in records.items() if record and _lasts(model, record["failure"])}
            replies = {key: self._reuse(model, key, _priced(model, Reply(**arrived[key]))) for key in arrived}
            room = model.reasoning_tokens
            wanted = {key: _with_room(request, room) for key, request in batch.items() if key not in arrived}
            ceilings = [model.prices.dollars(each.most_input_tokens, each.max_tokens) for each in wanted.values()]
            with self.meter.reserving(sum(ceilings) * model.attempts) as granted:
                if not (wanted and granted):
                    return replies | dict.fromkeys(wanted)
                answers = model.answer(list(wanted.values()))
                for key, answer, ceiling in zip(wanted, answers, ceilings, strict=True):
                    if answer.failure in (CUT_OFF, EMPTY) and model.reasoning_tokens > room:
                        self.meter.write_off(_priced(model, answer).dollars + answer.lost_attempts * ceiling)
                        short_of_room[key] = batch[key]
                    else:
                        replies[key] = self._keep(model, key, answer, ceiling)
        self._refuse_if_down(model)
        return replies | self._buy(model, short_of_room) if short_of_room else replies

    def _keep(self, model: Model, key: str, reply: Reply, ceiling: float) -> Reply:
        record = {name: getattr(reply, name) for name in _STORED}
        if reply.delivered and _lasts(model, reply.failure):
            self.cache.write(key, record)
            if reply.failure != NO_LOGPROBS:
                self._failures_in_a_row[model.name] = 0
        else:
            if reply.delivered:
                self._unusable[key] = record
            else:
                self.undelivered[key] = str(reply.failure)
            self._failures_in_a_row[model.name] += 1
            if self._failures_in_a_row[model.name] >= MAX_FAILURES_IN_A_ROW:
                self._down[model.name] = str(reply.failure)
        reply = _priced(model, reply) if reply.delivered else reply
        self.meter.count(model.name, reply, cached=False, unconfirmed=reply.lost_attempts * ceiling)
        self._counted.add(key)
        return reply

    def _refuse_if_down(self, model: Model) -> None:
        if failure := self._down.get(model.name):
            advice = _ROOM_ADVICE if failure in (CUT_OFF, EMPTY) else ""
            raise ModelDown(
                f"{model.name} failed {MAX_FAILURES_IN_A_ROW} calls in a row, the last with: {failure}. {advice}"
                "Run the command again to continue; the replies so far are cached."
            )


def _lasts(model: Model, failure: str | None) -> bool:
    """Whether a delivered reply belongs in the cache. An endpoint may well answer next time what it left empty."""
    return failure in (None, NO_LOGPROBS) or model.repeats_failures


def _with_room(request: Request, reasoning_tokens: int) -> Request:
    """Raise the limit on a text. A choice is read from the first token, so its limit stays."""
    return request if request.choices else replace(request, max_tokens=request.max_tokens + reasoning_tokens)


def _priced(model: Model, reply: Reply) -> Reply:
    dollars = model.prices.dollars(reply.input_tokens, reply.output_tokens)
    return replace(reply, logprobs=tuple(reply.logprobs), dollars=dollars)
