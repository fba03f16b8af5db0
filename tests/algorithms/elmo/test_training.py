"""The loop with a real, tiny transformer: its gradients, what it learns, and what it saves."""

import json
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits, pad

from heliostat_algorithms.common.training import ALONE
from heliostat_algorithms.elmo import results
from heliostat_algorithms.elmo.config import OBJECTIVE, ElmoConfig, EncoderConfig, Layout
from heliostat_algorithms.elmo.encoder import TINY, Encoder, embed_once
from heliostat_algorithms.elmo.evaluation import evaluate, read_test
from heliostat_algorithms.elmo.head import Diverged
from heliostat_algorithms.elmo.memory import GIB, plan_memory
from heliostat_algorithms.elmo.reading import Reader, as_texts
from heliostat_algorithms.elmo.tagger import Tagger, load_text_tagger
from heliostat_algorithms.elmo.training import TorchEngine, Training, batch_rows, schedule
from heliostat_base.errors import UsageError


class Journal:
    rank = 0

    def __init__(self, folder, resume_at=None):
        self.folder, self.resume_at, self.rows = folder, resume_at, {}

    def log(self, step, metrics):
        self.rows.setdefault(step, {}).update(metrics)

    @contextmanager
    def checkpoint(self, step):
        (self.folder / str(step)).mkdir(exist_ok=True)
        yield self.folder / str(step)

    def last_checkpoint(self):
        return self.resume_at and SimpleNamespace(step=self.resume_at, path=self.folder / str(self.resume_at))


def training(data, options=None, **settings):
    config = ElmoConfig(**{"steps": 6, "batch_size": 16, "lr": 0.01, "dropout": 0, **settings})
    return Training(config, data, Encoder.load(TINY, config.encoder) if data.has_texts else None, **options or {})


def ndcg(outcome, head=""):
    return outcome.scores["test"][head].metrics["ndcg_at_3"]


@pytest.fixture
def numbers(tmp_path, read):
    """Each label is the sign of one feature."""
    features = np.random.default_rng(0).normal(size=(400, 8))
    np.save(tmp_path / "x.npy", features)
    np.save(tmp_path / "y.npy", features > 0)
    return read(tmp_path / "x.npy", labels=tmp_path / "y.npy")


def test_the_encoders_gradients_equal_autograds_on_the_summed_loss(letters):
    found = {}

    class Spy(TorchEngine):
        def descend(self, loss):
            loss.backward()
            found.update({name: each.grad for name, each in self._model.named_parameters() if each.requires_grad})

    encoder, head = {"frozen_share": 0, "precision": "fp32"}, {"format": "fp32", "start": "xavier", "chunk_labels": 4}
    run = training(letters, {"make_engine": Spy}, steps=1, dropout=0.5, encoder=encoder, head=head)
    oracle, weights = Encoder.load(TINY, run.config.encoder), run.taggers[""].head.weights.clone()
    run.run()

    rows = letters.train.take(batch_rows(0, 1, 16, len(letters.train)))
    features = torch.cat([oracle([text]) for text in rows.inputs]) * run._dropout_mask(1, (16, 32))
    logits, truth = pad(features, (0, 1), value=1) @ weights.T, torch.tensor(rows.truth.toarray()).float()
    binary_cross_entropy_with_logits(logits, truth, reduction="sum").backward()
    expected = {name: each.grad for name, each in oracle.named_parameters() if each.requires_grad}
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


def test_padding_and_order_change_no_texts_features():
    encoder, texts = Encoder.load(TINY, EncoderConfig(precision="fp32")), ["a b c d e f " * 20, "", "xyz", "é ☃"] * 10
    torch.testing.assert_close(encoder.embed(texts), torch.cat([encoder([text]) for text in texts]))


@pytest.mark.parametrize("fp8", [False, True])
def test_training_the_encoder_in_pure_bf16_beats_freezing_it(letters, fp8):
    frozen = training(letters, steps=60, encoder={"train": False}).run()
    tuned = training(letters, steps=60, encoder={"frozen_share": 0.1, "lr": 5e-3, "fp8": fp8}).run()
    assert ndcg(tuned) > ndcg(frozen) + 0.1
    assert {each.dtype for each in tuned.tagger.encoder.parameters()} == {torch.bfloat16}


def test_every_head_learns_numeric_features_and_is_reported(numbers, tmp_path):
    baselines = ["fp32", "bf16", "bf16_nearest", "fp8_nearest", "fp8_bit_trick", "renee"]
    outcome = training(numbers, steps=60, lr=0.05, baselines=baselines, head={"kahan_share": 0.2}).run()
    assert all(ndcg(outcome, head) > 0.9 for head in ["", *(f"{name}/" for name in baselines)])
    assert ndcg(outcome, "commonest/") < 0.65
    assert len(outcome.tagger.head.errors) == 2
    table = results.write(outcome.tagger, outcome.scores, tmp_path)
    assert [row["head"] for row in table if row["split"] == "test"] == ["fp8 (saved)", *baselines, "commonest labels"]
    assert (tmp_path / "accuracy.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("head", [{"kahan_share": 0.3}, {"format": "renee"}])
def test_resuming_is_bit_exact_before_during_and_after_tuning(letters, tmp_path, head):
    encoder = {"frozen_share": 0.4, "inner_dropout": True, "lr": 1e-2}
    settings = {"steps": 12, "validate_every": 3, "dropout": 0.2, "head": head, "encoder": encoder}
    whole = training(letters, {"journal": (first := Journal(tmp_path))}, **settings).run().tagger
    assert any("train/encoder_lr" in row for row in first.rows.values())
    for step in 3, 4, 9, 12:
        resumed = training(letters, {"journal": (journal := Journal(tmp_path, step))}, **settings).run().tagger
        assert torch.equal(resumed.head.weights.float(), whole.head.weights.float())
        torch.testing.assert_close(resumed.encoder.state_dict(), whole.encoder.state_dict(), atol=0, rtol=0)
        assert resumed.description == whole.description
        assert all(row.items() <= first.rows[at].items() for at, row in journal.rows.items())


def test_divergence_is_logged_as_the_objective(numbers, tmp_path):
    with pytest.raises(Diverged):
        training(numbers, {"journal": (journal := Journal(tmp_path))}, lr=1e38, head={"format": "fp32"}).run()
    assert np.isnan(journal.rows[max(journal.rows)][OBJECTIVE])


def test_each_epoch_holds_every_row_once_and_the_rate_rises_then_falls():
    rows = np.concatenate([batch_rows(0, step, 4, 10) for step in range(1, 6)])
    assert sorted(rows[:10]) == sorted(rows[10:]) == list(range(10))
    assert rows[:10].tolist() != rows[10:].tolist()
    assert [schedule(step, 10, 0.2) for step in (1, 2, 3, 7)] == pytest.approx([0.5, 1, 1, 0.5])


def test_a_saved_tagger_predicts_and_scores_as_it_did(letters, tmp_path, storage):
    outcome = training(letters, steps=20, encoder={"fp8": True}, head={"start": "xavier"}).run()
    outcome.tagger.save(tmp_path / "model")
    tagger, texts = Tagger.load(tmp_path / "model"), ["a b c", "", "k"]
    predicted = tagger.predict(texts, k=20)
    assert predicted == outcome.tagger.predict(texts, k=20)
    assert sorted(name for name, _ in predicted[0]) == [f"has {letter}" for letter in "abcdefghijk"]
    assert evaluate(tagger, letters.test, ElmoConfig()).metrics == outcome.scores["test"][""].metrics
    served = json.loads(load_text_tagger(tmp_path / "model")(texts, top_k=20)[0])
    assert [(each["label"], each["score"]) for each in served] == predicted[0]

    (tmp_path / "new.csv").write_text(f"text,labels\na b c,{predicted[0][0][0]}|unseen\nk,unseen\n")
    test = read_test(tagger, Reader(storage, Layout()), str(tmp_path / "new.csv"), None, None)
    assert evaluate(tagger, test, ElmoConfig()).metrics["precision_at_1"] == 0.5
    for bad, message in ("a text", "list of texts"), ([None], "list of texts"), (np.ones((1, 32)), "takes texts"):
        with pytest.raises(UsageError, match=message):
            tagger.predict(bad)
    with pytest.raises(UsageError, match="not a saved tagger"):
        Tagger.load(tmp_path)


def test_a_tagger_of_numbers_names_only_the_labels_that_it_kept(tmp_path, read):
    lines = [f"{9 if row % 2 else 4} {row % 2}:1 2:{row / 100}" for row in range(60)]
    (tmp_path / "rows.txt").write_text("\n".join(lines))
    training(read(tmp_path / "rows.txt", min_label_rows=1), steps=20, lr=0.1).run().tagger.save(tmp_path / "model")
    answers = load_text_tagger(tmp_path / "model")(["0:1", "1:1 77:5"])
    assert [[each["label"] for each in json.loads(answer)] for answer in answers] == [["4", "9"], ["9", "4"]]


def test_the_prediction_stage_gives_a_taggers_own_answers_for_numeric_rows(numbers, tmp_path, storage, monkeypatch):
    from heliostat_algorithms.elmo import ray_data

    monkeypatch.setattr(ray_data, "_BLOCK_ROWS", 150)
    tagger = training(numbers).run().tagger
    tagger.save(tmp_path / "model")
    blocks = ray_data._blocks(Reader(storage, Layout()), str(tmp_path / "x.npy"), tmp_path / "model")
    predictor = ray_data.Predictor(str(tmp_path / "model"), top_k=2)
    rows = [row for block in blocks for part in (block[:9], block[9:]) for row in predictor(part).to_pylist()]
    assert [row["row"] for row in rows] == list(range(400))
    expected = tagger.predict(np.load(tmp_path / "x.npy"), 2)
    assert [row["labels"] for row in rows] == [[name for name, _ in row] for row in expected]


def test_features_are_reused_only_for_the_same_texts_and_weights(tmp_path):
    encoder, texts = Encoder.load(TINY, EncoderConfig()), as_texts(["a b", "c"])
    first = embed_once(encoder, texts, ALONE, tmp_path)
    (file,) = tmp_path.iterdir()
    np.save(file, first + 1)
    assert np.array_equal(embed_once(Encoder.load(TINY, EncoderConfig()), texts, ALONE, tmp_path), first + 1)
    assert np.array_equal(embed_once(encoder, texts[::-1], ALONE, tmp_path), first[::-1])
    next(encoder.parameters()).data *= 2
    assert np.array_equal(embed_once(encoder, texts, ALONE, tmp_path), encoder.embed(texts))


def test_the_chunk_follows_the_budget_and_too_small_a_budget_is_refused(tmp_path, read):
    (tmp_path / "rows.txt").write_text("\n".join(["40 300 50000", *(f"{row} {row}:1" for row in range(40))]))
    data = read(tmp_path / "rows.txt")
    free = plan_memory(ElmoConfig(), data, None, 1, "cpu")
    tight = plan_memory(ElmoConfig(memory_gib=(free.peak_bytes - 4e6) / GIB), data, None, 1, "cpu")
    assert 16 < tight.chunk_labels < free.chunk_labels
    assert free.peak_bytes - 4.1e6 < tight.peak_bytes <= free.peak_bytes - 4e6
    assert plan_memory(ElmoConfig(), data, None, 2, "cpu").head_bytes == 25_000 * 301
    with pytest.raises(UsageError, match=r"are the head, but memory_gib is 0\.01 GiB"):
        training(data, memory_gib=0.01)


def test_settings_that_cannot_work_are_refused(letters, tmp_path):
    for settings, message in [
        ({"baselines": ["fp32"]}, "encoder.train=false"),
        ({"encoder": {"precision": "mixed"}}, "DeepSpeed"),
        ({"encoder": {"max_tokens": 600}}, "more than the model takes"),
    ]:
        with pytest.raises(UsageError, match=message):
            training(letters, **settings)
    with pytest.raises(UsageError, match="as the encoder"):
        Encoder.load(str(tmp_path), EncoderConfig())


def test_a_special_token_in_a_text_is_text():
    encoder = Encoder.load(TINY, EncoderConfig())
    assert encoder.tokenize(["a [SEP] b"]) == [encoder.tokenizer("a [ sep ] b")["input_ids"]]
