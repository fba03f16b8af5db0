"""The chunked head against autograd and dense ranking, and the memory that it may take."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest
import torch
from scipy.sparse import csr_array
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from heliostat_algorithms.common.training import Workers
from heliostat_algorithms.elmo.config import HeadConfig
from heliostat_algorithms.elmo.head import LOSS_ROWS, Diverged, Pairs
from heliostat_algorithms.elmo.renee import FIRST_LOSS_SCALE, ReneeHead, head_class
from heliostat_base.errors import UsageError

LABELS, WIDTH, BATCH = 101, 12, 10


def new_head(chunk=16, labels=LABELS, width=WIDTH, compensated=None, workers=None, **settings):
    config = HeadConfig(**{"start": "xavier", **settings})
    options = {"compensated": compensated, "workers": workers or Workers()}
    return head_class(config)(config, labels, width, chunk_labels=chunk, **options)


def batch(labels=LABELS, width=WIDTH, rows=BATCH):
    generator = torch.Generator().manual_seed(0)
    truth = torch.rand(rows, labels, generator=generator) < 5 / labels
    return torch.randn(rows, width, generator=generator), truth.float(), Pairs.of(csr_array(truth.numpy()))


@pytest.mark.parametrize("chunk", [LABELS, 34, 1])
def test_a_step_equals_autograd_on_the_summed_loss(chunk):
    head, (features, truth, positives) = new_head(chunk, format="fp32", weight_decay=0.3), batch()
    weights, inputs = head.weights.double().requires_grad_(), features.double().requires_grad_()
    losses = binary_cross_entropy_with_logits(inputs @ weights.T, truth.double(), reduction="none").sum(1)
    losses.sum().backward()
    torch.optim.SGD([weights], lr=0.1, weight_decay=0.3).step()

    loss, gradient = head.step(features, positives, 0.1, 1)
    assert loss == pytest.approx(losses[:LOSS_ROWS].mean().item(), rel=1e-5)
    torch.testing.assert_close(gradient, inputs.grad.float(), atol=1e-5, rtol=0)
    torch.testing.assert_close(head.weights, weights.detach().float(), atol=1e-5, rtol=0)


@pytest.mark.parametrize("stored_as", ["bf16", "fp8"])
def test_a_rounded_step_is_on_average_the_exact_one_with_weight_decay(stored_as):
    features, truth, positives = batch()
    features = features.to(torch.float8_e4m3fn).float()
    start = new_head(format=stored_as).weights.float()
    expected = start * (1 - 0.002 * 20) - 0.002 * ((features @ start.T).sigmoid() - truth).T @ features
    total = torch.zeros_like(start)
    for step in range(1, 301):
        head = new_head(LABELS, format=stored_as, weight_decay=20)
        head.step(features, positives, 0.002, step)
        total += head.weights.float()
    assert (total / 300 - expected).norm() < 0.05 * (start - expected).norm()


def test_kahan_labels_follow_the_exact_sum_far_more_closely_than_the_others():
    features, _, positives = batch()
    compensated = np.arange(0, LABELS, 3)
    exact, head = new_head(format="fp32", start="zero"), new_head(start="zero", compensated=compensated)
    for step in range(1, 41):
        for each in exact, head:
            each.step(features, positives, 0.005, step)
    errors = (head.weights.float() - exact.weights).square().mean(1).sqrt()
    assert errors[compensated].mean() < 0.4 * np.delete(errors.numpy(), compensated).mean()


@pytest.mark.parametrize("stored_as", ["bf16", "fp8"])
def test_the_chunk_size_changes_no_draw(stored_as):
    features, _, positives = batch()
    heads = [new_head(chunk, format=stored_as, compensated=np.arange(0, LABELS, 5)) for chunk in (LABELS, 34, 7)]
    for head in heads:
        for step in 1, 2, 3:
            head.step(features, positives, 0.05, step)
    assert all(torch.equal(head.weights.float(), heads[0].weights.float()) for head in heads)


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
@pytest.mark.parametrize("stored_as", ["fp32", "bf16", "fp8", "renee"])
def test_a_value_that_is_not_finite_stops_the_run(stored_as, bad):
    features, _, positives = batch()
    features[-1, 0] = bad
    with pytest.raises(Diverged):
        new_head(format=stored_as).step(features, positives, 0.1, 1, backward=False)


@pytest.mark.parametrize("chunk", [LABELS, 34, 3])
@pytest.mark.parametrize("k", [5, LABELS + 2])
def test_merged_top_k_equals_a_stable_dense_sort_without_the_blocked_labels(chunk, k):
    head, (features, blocked, pairs) = new_head(chunk), batch()
    features = features.round()
    head.weights.copy_((head.weights.float() * 8).round())  # whole logits, so that many are tied
    logits = (features @ head.weights.float().T).masked_fill(blocked > 0, -torch.inf)
    ordered, labels = (each[:, :k] for each in logits.sort(descending=True, stable=True))

    ranking = head.rank(features, k, pairs)
    assert torch.equal(ranking.labels[:, :LABELS], labels.masked_fill(ordered.isinf(), -1))
    assert (ranking.labels[:, LABELS:] == -1).all()
    torch.testing.assert_close(ranking.scores[:, :LABELS], ordered.sigmoid())


class LargestNewTensor(TorchDispatchMode):
    """Counts the elements of each storage that an operation returns."""

    def __init__(self):
        super().__init__()
        self.sizes = {}

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        result = operation(*arguments, **(options or {}))
        for tensor in filter(torch.is_tensor, tree_leaves(result)):
            storage = tensor.untyped_storage()
            self.sizes[storage.data_ptr(), storage.nbytes()] = storage.nbytes() // tensor.itemsize
        return result


@pytest.mark.parametrize(("stored_as", "size"), [("fp8", 1), ("bf16", 2), ("renee", 4)])
def test_only_the_weights_are_large_from_start_to_loading(stored_as, size, tmp_path, monkeypatch):
    monkeypatch.setattr("heliostat_algorithms.elmo.blocks.BLOCK_BYTES", 16_384)
    labels, width = 8000, 32
    features, _, positives = batch(labels, width, rows=32)
    with LargestNewTensor() as seen:
        head = new_head(250, labels, width, format=stored_as)
        head.step(features, positives, 0.05, 1)
        head.rank(features, 5, positives)
        head.save(tmp_path)
        before = head.weights.view(torch.uint8).numpy().copy()
        head.weights.zero_()
        head.load(tmp_path)
    large = [place for place, count in seen.sizes.items() if count > labels * width / 10]
    weights = head.weights.data_ptr(), size * labels * width
    if stored_as == "renee":  # which shows that copies are seen
        assert len(large) > 4
    else:
        assert large == [weights]
    assert np.array_equal(head.weights.view(torch.uint8).numpy(), before)
    on_disk = sum(file.stat().st_size for file in (tmp_path / "weights").iterdir())
    assert on_disk == pytest.approx(size * labels * width, rel=0.01)


def test_shards_start_alike_and_any_number_of_workers_reads_what_any_other_wrote(tmp_path):
    compensated = np.array([1, 40, 41, 99])
    whole = new_head(compensated=compensated)
    for rank in range(3):
        shard = new_head(compensated=compensated, workers=Workers(rank, 3))
        shard.errors += rank + 1
        shard.save(tmp_path)
    halves = [new_head(start="zero", compensated=compensated, workers=Workers(rank, 2)) for rank in range(2)]
    for half in halves:
        half.load(tmp_path)
    assert torch.equal(torch.cat([half.weights.float() for half in halves]), whole.weights.float())
    assert torch.cat([half.errors for half in halves])[:, 0].tolist() == [1, 2, 2, 3]


def test_three_shards_take_one_workers_step_and_exchange_nothing_of_their_own_size():
    barrier, posted, shapes = Barrier(3, timeout=60), {}, set()

    class Threads(Workers):
        def join(self, values, dim=0):
            shapes.add(tuple(values.shape))
            posted[self.rank] = values.clone()
            barrier.wait()
            joined = torch.cat([posted[rank] for rank in range(3)], dim)
            barrier.wait()
            return joined

        def add_up(self, values):
            return values.copy_(self.join(values.view(1, -1)).sum(0).view_as(values))

    def work(workers):
        head, (features, _, positives) = new_head(workers=workers), batch()
        return head.step(features, positives, 0.05, 1), head.rank(features, 5), head.weights.float()

    step, ranking, weights = work(Workers())
    with ThreadPoolExecutor(3) as pool:
        shards = list(pool.map(work, [Threads(rank, 3) for rank in range(3)]))
    assert torch.equal(torch.cat([shard[2] for shard in shards]), weights)
    for shard in shards:
        torch.testing.assert_close(shard[:2], (step, ranking), atol=1e-5, rtol=1e-5)
    assert shapes == {(1, 1), (1, BATCH * WIDTH), (BATCH, 5)}  # the loss, dX and the top k


def test_a_missing_damaged_or_foreign_block_is_named(tmp_path):
    new_head().save(tmp_path)
    with pytest.raises(UsageError, match="another model"):
        new_head(format="bf16").load(tmp_path)
    with pytest.raises(UsageError, match="no file holds row 101"):
        new_head(labels=LABELS + 1).load(tmp_path)
    (file,) = (tmp_path / "weights").iterdir()
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(UsageError, match="damaged"):
        new_head().load(tmp_path)


def test_renee_is_sgd_with_momentum_up_to_fp16():
    head, (features, truth, positives) = new_head(format="renee"), batch()
    weights = head.weights.clone().requires_grad_()
    optimizer = torch.optim.SGD([weights], lr=0.1 * (1 - 0.9), momentum=0.9)
    for step in 1, 2, 3:
        optimizer.zero_grad()
        binary_cross_entropy_with_logits(features @ weights.T, truth, reduction="sum").backward()
        optimizer.step()
        head.step(features, positives, 0.1, step)
    torch.testing.assert_close(head.weights, weights.detach(), atol=1e-3, rtol=0)


def test_renee_halves_its_loss_scale_until_the_gradient_fits_fp16(tmp_path):
    head, (features, _, positives) = new_head(format="renee", start="zero"), batch()
    head.weights.fill_(2**-4)
    gradients = [head.step(features * 0, positives, 0, step).feature_gradient for step in range(1, 5)]
    assert 2 < head.largest_gradient < 3.9  # so it fits 65,504 at a scale of 2^14, and not above
    assert [gradient is None for gradient in gradients] == [True, True, False, False]
    head.save(tmp_path)
    (again := ReneeHead(head.config, LABELS, WIDTH, chunk_labels=9)).load(tmp_path)
    assert again.loss_scale == FIRST_LOSS_SCALE / 4
