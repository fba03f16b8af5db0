"""Any classifier, split at a named layer by a forward hook."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from heliostat_algorithms.infocons.config import ViewConfig
from heliostat_algorithms.infocons.geometry import interpolate
from heliostat_base.errors import UsageError


class Classifier(nn.Module):
    """Wraps a module, with clouds as (batch, points, 3) and features as (batch, centres, channels) in any case.

    The layer gives features, or a pair of centres and features if it thins the points. The module gives logits or
    log-probabilities, or a tuple that starts with them.
    """

    def __init__(self, module: nn.Module, view: ViewConfig) -> None:
        super().__init__()
        self.module, self._channels_first = module, view.channels_first
        self.layer = view.layer or getattr(module, "explained_layer", "")
        names = [name for name, _ in module.named_modules() if name]
        if self.layer not in names:
            raise UsageError(f"view.layer must name the model's last per-point layer, out of {', '.join(names[:40])}.")

    def forward(self, clouds: Tensor, replace: Callable[[Tensor, Tensor], Tensor] | None = None) -> Tensor:
        """The logits. `replace(centres, features)` stands in for the layer's features."""

        def hook(_: nn.Module, __: Any, output: Any) -> Any:
            assert replace
            if isinstance(output, Tensor):
                return self._turned(replace(clouds, self._turned(output)))
            return output[0], self._turned(replace(self._turned(output[0]), self._turned(output[1]))), *output[2:]

        handle = self.module.get_submodule(self.layer).register_forward_hook(hook) if replace else None
        try:
            outputs = self.module(self._turned(clouds))
        finally:
            if handle:
                handle.remove()
        return outputs if isinstance(outputs, Tensor) else outputs[0]

    def _turned(self, tensor: Tensor) -> Tensor:
        return tensor.transpose(1, 2).contiguous() if self._channels_first else tensor

    def _tapped(self, clouds: Tensor) -> list[tuple[Tensor, Tensor]]:
        calls = []

        def keep(centres: Tensor, features: Tensor) -> Tensor:
            calls.append((centres, features.clone()))  # a later layer may work in place
            return features

        self(clouds, keep)
        return calls

    @torch.no_grad()
    def score(self, clouds: Tensor, of_features: Callable[[Tensor], Tensor]) -> Tensor:
        """A score for each input point, from one for each of the layer's centres."""
        ((centres, features),) = self._tapped(clouds)
        scores = of_features(features)
        return scores if centres is clouds else interpolate(scores, centres, clouds)

    @torch.no_grad()
    def logits(self, clouds: Tensor, batch_size: int) -> Tensor:
        return torch.cat([self(batch) for batch in clouds.split(batch_size)])

    @torch.no_grad()
    def probe(self, clouds: Tensor) -> tuple[int, int]:
        """Return the layer's channels and the class count. Refuses a model that cannot be split, or lose points."""
        self.eval()
        for shown in (clouds, clouds[:, :-3]):
            try:
                logits = self(shown)
                calls = self._tapped(shown)
            except (RuntimeError, IndexError, TypeError, ValueError) as error:
                raise UsageError(
                    f"The model or its layer {self.layer} fails on clouds of shape {tuple(self._turned(shown).shape)}: "
                    f"{error}. It must take any number of points; see also view.channels_first."
                ) from error
            if len(calls) != 1 or logits.ndim != 2:
                raise UsageError(f"The model must call {self.layer} once, and give a row of logits for each cloud.")
            ((centres, features),) = calls
            if features.ndim != 3 or centres.shape != (*features.shape[:2], 3):
                raise UsageError(
                    f"view.layer={self.layer} gives shape {tuple(features.shape)} for {shown.shape[1]} points. It must "
                    "give features for each point, or a pair of centres and their features."
                )
        return features.shape[2], logits.shape[1]
