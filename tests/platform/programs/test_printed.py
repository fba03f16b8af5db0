"""Metrics in printed lines."""

import io
import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from heliostat.adapters.routes.printed import MOST_NAMES, PrintedMetrics
from heliostat.spec.routes import Route


def curves(*pieces, objective="objective", options=(), unit=None):
    reader, found = PrintedMetrics([objective], options, unit, {}, {}), {}
    for each in (each for piece in (*pieces, "\n") for each in reader.feed(piece)):
        found.setdefault(each.name, {})[each.step] = each.value
    return found


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("loss=0.3", {"loss": 0.3}),
        ("loss: 1e-5", {"loss": 1e-5}),
        ("loss = -2.5E+3, acc=.5.", {"loss": -2500, "acc": 0.5}),
        ('{"loss": 0.3, "val": {"acc": 1}, "name": "7"}', {"loss": 0.3, "val/acc": 1}),
        ("{'eval_loss': '0.25', 'lr': 3e-05}", {"eval_loss": 0.25, "lr": 3e-5}),
        ("loss: tensor(0.75, grad_fn=<NllLoss>) r=np.float64(2.5) ret=[22.]", {"loss": 0.75, "r": 2.5, "ret": 22}),
        (
            "train loss: 0.5 acc: 0.9 | val loss: 0.7 acc: 0.8",
            {"train_loss": 0.5, "train_acc": 0.9, "val_loss": 0.7, "val_acc": 0.8},
        ),
        ("Test set: Average loss: 0.04, Accuracy: 980/1000 (98%)", {"test_average_loss": 0.04, "test_accuracy": 0.98}),
        ("2026-01-02 10:11:12,345 INFO train.py:88 val/loss=0.5 took: 12ms", {"val/loss": 0.5, "took": 12}),
        ("\x1b[32mtokens\x1b[0m: 1,234,567 - top1: 76.5%", {"tokens": 1234567, "top1": 76.5}),
        ("best val_loss: 0.1", {"best_val_loss": 0.1}),
        ("started: 10:30 version=2.1.0 on=2026-01-02 id=3fa2 shape=[3, 4] info: inference has 12 layers", {}),
        ("api_key=12345678 password: 123456", {}),
        ("model.py:3: UserWarning: careful\n  loss = 0.5 * error", {}),
        ("tokens per iteration will be: 16,384", {}),
        ("[rank: 0] workers: 4, Total params: 68.0 K", {}),
        ("step: 0 tokens: 512", {"tokens": 512}),
        ("Namespace(momentum=0.9)", {}),
        ("loss: [1.e-05] sum: 1,234.5 r=−0.5 t=tf.Tensor(2.5)", {"loss": 1e-5, "sum": 1234.5, "r": -0.5, "t": 2.5}),
        ("accuracy: 93,5 sizes=64,64", {}),
        ("[D loss: 1.5] [G loss: 2.5] data loss: 3.5", {"d_loss": 1.5, "g_loss": 2.5, "data_loss": 3.5}),
        ("Top-1 accuracy: 75.2, top 5 accuracy: 92.1", {"top-1_accuracy": 75.2, "top_5_accuracy": 92.1}),
        ("Baseline: loss 0.7, acc 0.5", {"baseline_loss": 0.7, "baseline_acc": 0.5}),
        ("Best val acc: 0.9 | test acc: 0.8", {"best_val_acc": 0.9, "test_acc": 0.8}),
        ("Train Loss: 0.3 | Val. Loss: 0.5", {"train_loss": 0.3, "val_loss": 0.5}),
        ("[10]\ttraining's l2: 0.1\tvalid_1's l2: 0.2", {"training_l2": 0.1, "valid_1_l2": 0.2}),
        ("Loss (train): 0.3, loss: 0.5 (val)", {"train_loss": 0.3, "val_loss": 0.5}),
        ("train/val loss: 0.3/0.5 loss/acc: 0.1/0.9", {"train_loss": 0.3, "val_loss": 0.5, "loss": 0.1, "acc": 0.9}),
        ("val/loss: 0.3/0.5", {"val/loss_1": 0.3, "val/loss_2": 0.5}),
        ("[adv: 1.5, aux: 2.5] [aux: 3.5]", {"adv": 1.5, "aux_1": 2.5, "aux_2": 3.5}),
        ("mAP@0.5: 0.61 mAP@0.5:0.95: 0.42", {"mAP@0.5": 0.61, "mAP@0.5:0.95": 0.42}),
        ("Accuracy for class 3: 0.5, accuracy on the test set: 93 %", {"class_3_accuracy": 0.5, "test_accuracy": 93}),
        ("The test accuracy is 0.93", {"test_accuracy": 0.93}),
        ("accuracy of 10 classes, accuracy at threshold 0.5, loss improved from 0.5 to 0.4", {}),
        ("10:11:12,345 fitting INFO: Test accuracy: 0.9", {"test_accuracy": 0.9}),
        ('val: {"loss": 0.5, "train_loss": 0.3}', {"val_loss": 0.5, "train_loss": 0.3}),
        ('{"loss": 0.5, "mode": "val"}', {"val_loss": 0.5}),
        ("loss=0.5 split=val", {"val_loss": 0.5}),
        ("val_step 10 loss 0.5", {"val_loss": 0.5}),
        ("acc: 0.9 on train, acc: 0.7 [test]", {"train_acc": 0.9, "test_acc": 0.7}),
        ("lr: 0.1 [val] loss: 0.5", {"lr": 0.1, "val_loss": 0.5}),
        ("[source] acc: 0.9, loss: 0.1", {"source_acc": 0.9, "source_loss": 0.1}),
        ("epoch 0 | MNIST | test acc: 0.9", {"mnist_test_acc": 0.9}),
        ("SVHN - acc: 0.9 [saved] loss: 0.1", {"svhn_acc": 0.9, "svhn_loss": 0.1}),
        ("10:11:12 - fitting - INFO - lab.loop - [info] loss=0.5", {"loss": 0.5}),
        ("10/10 [=====] - 1s 2ms/step - loss: 0.5", {"loss": 0.5}),
        ("Test: [3/4] loss: 0.5", {"test_loss": 0.5}),
        ("Train: 0 [  50/1251 (  4%)]  Loss: 6.9 (6.5)", {"train_loss": 6.5}),
        ("Fold [2/5] acc: 0.9 (0.01)", {"fold_2_acc": 0.9}),
        ("Epoch [0/5] acc: 0.9 (0.01)", {"acc": 0.9}),
        ("acc: 0.8 -> 0.9, loss = 0.2 + 0.3", {"acc": 0.9}),
        ("12:00:01 PM INFO device=cpu took: 1.5 s loss=0.3", {"took": 1.5, "loss": 0.3}),
    ],
)
def test_a_line_gives_its_values_and_nothing_else(line, expected):
    assert {name: values[0] for name, values in curves(line).items()} == expected


def test_a_diverged_value_is_read():
    found = curves("loss=nan acc: -inf")
    assert math.isnan(found["loss"][0]) and found["acc"] == {0: -math.inf}


@given(
    st.lists(st.floats(allow_nan=False), min_size=1, max_size=5),
    st.sampled_from(["=", ": ", "json"]),
    st.integers(1, 9),
)
def test_any_number_comes_back_exactly_however_the_output_is_cut(values, spelling, size):
    lines = (json.dumps({"loss": each}) if spelling == "json" else f"loss{spelling}{each!r}" for each in values)
    text = "\r\n".join(lines)
    assert curves(*(text[start : start + size] for start in range(0, len(text), size))) == {
        "loss": dict(enumerate(values))
    }


@pytest.mark.parametrize(
    ("text", "unit", "expected"),
    [
        ("step 0: loss 4.5\nstep 250: loss 2.5", None, {0: 4.5, 250: 2.5}),
        ("Epoch 1/2\nloss: 3\nEpoch 2/2\nloss: 2", None, {1: 3, 2: 2}),
        ("Epoch [1/2], Step [5/9], loss: 3\nEpoch [2/2], Step [5/9], loss: 2", "epoch", {1: 3, 2: 2}),
        ("epoch=1 step=10 loss=3\nepoch=1 step=20 loss=2", "step", {10: 3, 20: 2}),
        ("step=1 loss=3\nstep=2 loss=2\nstep=1 loss=1", None, {1: 3, 2: 2, 3: 1}),
        ("\r 10%|#  | 1/9 [00:01, 2it/s, loss=3]\r100%|###| 9/9 [00:04, 2it/s, loss=2]\n", None, {0: 2}),
        ("step 1 loss=3\rstep 2 loss=2\r", None, {1: 3, 2: 2}),
        ("Loss after epoch 4: 3.5\nLoss after epoch 8: 2.5", None, {4: 3.5, 8: 2.5}),
        ("\r100%|###| 9/9 [00:04, 2it/s, loss=3]loss=2\n", None, {0: 3, 1: 2}),
        ("epoch  loss  time\n1      3.0   00:02\nSaved.\n2      2.0   00:02", None, {1: 3, 2: 2}),
        ("| Step | Train loss | loss |\n|---|---|---|\n| 10 | None | 3 |\n| 20 | 9 | 2 |", None, {10: 3, 20: 2}),
    ],
)
def test_steps_are_the_printed_ones_and_the_last_value_stays_last(text, unit, expected):
    assert curves(text, objective="loss", unit=unit)["loss"] == expected


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("Train:|loss: 1|== Test results ==|loss: 2|acc: 3", {"train_loss": [1], "test_loss": [2], "test_acc": [3]}),
        ("loss: 1|acc: 2|Val|loss: 3|acc: 4|loss: 5", {"loss": [1, 5], "acc": [2], "val_loss": [3], "val_acc": [4]}),
        ("loss: 1|Val|acc: 2|loss: 3", {"loss": [1, 3], "val_acc": [2]}),
        ("Val|val loss: 1|loss: 2", {"val_loss": [1], "loss": [2]}),
        ("Training|step 5 loss: 1", {"loss": [1]}),
        ("12:00 fit INFO Test Error:|12:00 fit INFO acc: 1", {"test_acc": [1]}),
        ("Loading test data|loss: 1", {"loss": [1]}),
    ],
)
def test_a_heading_holds_for_its_own_lines_alone(lines, expected):
    assert {name: list(curve.values()) for name, curve in curves(lines.replace("|", "\n")).items()} == expected


def test_the_meters_of_the_imagenet_example_give_one_average_for_each_epoch_and_part():
    lines = """
Epoch: [N][  1/500]\tTime  0.1 ( 0.2)\tLoss 6.9e+00 (7.0e+00)\tAcc@1   1.56 (  1.50)
Epoch: [N][ 11/500]\tTime  0.1 ( 0.2)\tLoss 6.0e+00 (6.Ne+00)\tAcc@1   2.56 (  N.25)
Test: [ 1/20]\tTime  0.1 ( 0.1)\tLoss 1.0e+00 (1.0e+00)\tAcc@1  99.00 ( 99.00)
Test: [11/20]\tTime  0.1 ( 0.1)\tLoss 3.0e+00 (2.Ne+00)\tAcc@1  10.00 ( 54.00)
 *   Acc@1 5N.100 Acc@5 8N.100"""
    assert curves(*(lines.replace("N", epoch) for epoch in "34")) == {
        "train_loss": {3: 6.3, 4: 6.4},
        "train_acc@1": {3: 3.25, 4: 4.25},
        "test_loss": {3: 2.3, 4: 2.4},
        "test_acc@1": {3: 53.1, 4: 54.1},
        "test_acc@5": {3: 83.1, 4: 84.1},
    }


def test_a_table_without_a_counter_is_no_curve():
    assert curves("class acc\n0 0.9\n1 0.8") == {}


def test_stable_baselines3s_own_tables_are_read():
    logger, output = pytest.importorskip("stable_baselines3.common.logger"), io.StringIO()
    logged = {"rollout/ep_rew_mean": 22.5, "train/loss": 1e-5, "eval/loss": -3.0}
    logger.HumanOutputFormat(output).write(logged, dict.fromkeys(logged, ()))
    assert curves(output.getvalue()) == {name.replace("/", "_"): {0: value} for name, value in logged.items()}


@given(
    st.lists(st.sampled_from(["train", "val", "best", "robust", "KL", "D", "top-5", "ema", "src"]), unique=True),
    st.sampled_from(["\n", ", ", " | ", " ", "\t"]),
    st.sampled_from([": ", "=", " "]),
)
def test_values_with_different_labels_never_share_a_curve(labels, between, mark):
    text = between.join(f"{label} loss{mark}{number}.5" for number, label in enumerate(["", *labels]))
    assert [list(each.values()) for each in curves(text).values()] == [[n + 0.5] for n in range(len(labels) + 1)]


def test_the_objective_is_found_in_any_spelling_and_an_echoed_option_is_no_metric():
    assert curves("lr = 0.1\nVal Loss: 0.5\nstep 1 lr=0.2", objective="val/loss", options=["lr"]) == {
        "val/loss": {0: 0.5},
        "lr": {1: 0.2},
    }


def test_a_shorter_name_is_only_a_guess():
    reader = PrintedMetrics(["loss"], (), None, {}, {})
    found = [(each.route, each.name) for each in reader.feed("test loss: 1\nval_loss=2\n")]
    assert found == [(Route.PRINTED, "test_loss"), (Route.GUESSED, "loss"), (Route.PRINTED, "val_loss")]


@pytest.mark.parametrize(
    ("objective", "text", "names"),
    [
        ("accuracy", "Test accuracy: 0.9\nBaseline accuracy: 0.5", {"test_accuracy", "baseline_accuracy"}),
        ("test_accuracy", "Accuracy of the network on the 10000 test images: 54 %", {"network_test_images_accuracy"}),
        ("val_bpb", "Finished: val bpb 0.9\nBest val bpb 0.8", {"finished_val_bpb"}),
        ("loss", "Best loss: 0.1\nloss scale: 0.5\nloss_std=0.2", {"best_loss"}),
    ],
)
def test_the_names_that_an_objective_may_be_short_for(objective, text, names):
    reader = PrintedMetrics([objective], (), None, {}, {})
    list(reader.feed(f"{text}\n"))
    assert reader.guesses == {objective: names}


def test_ever_new_names_are_bounded_and_never_crowd_out_the_objective():
    found = curves("".join(f"item_{each}=1\n" for each in range(1000)), "loss=2", objective="loss")
    assert len(found) == MOST_NAMES + 1 and found["loss"] == {0: 2}


def test_a_line_of_the_greatest_length_is_read_though_it_is_nearly_all_spaces():
    """A pattern that backtracks over them takes minutes for each such line."""
    assert curves(f"a:{' ' * 60_000}1x loss=2\n" * 100)["loss"] == dict.fromkeys(range(100), 2)
