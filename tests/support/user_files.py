"""For each method's page: the files that its commands name, written into the current folder.

Each function returns the sizes at which those commands run in seconds.
"""

import json
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from PIL import Image
from pyarrow import csv, parquet

from support.debugged import write_json_lines
from support.encoders import save_encoder
from support.manual import blocks
from support.outside_data import CHAT_MODEL, needs_model
from support.pipelines import save_pipeline

RNG = np.random.default_rng


@dataclass
class Page:
    sizes: dict  # a key that ends in ? applies only to a command that sets it
    earlier: dict = field(default_factory=dict)  # which command an artifact is from, if not the first to leave it
    names: dict = field(default_factory=dict)  # that the page's Python takes as given
    beyond: tuple = ()  # words that mark a command which needs more than a test has


def table(name, **columns):
    write = parquet.write_table if name.endswith(".parquet") else csv.write_csv
    write(pa.table(columns), name)


def separable(rows=60, width=20):
    features = RNG(0).normal(size=(rows, width))
    features[:, 0] += 3 * np.sign(features[:, 0])
    return features, (features[:, 0] > 0).astype(int)


def columns_of(features):
    return {f"f{number}": column for number, column in enumerate(features.T)}


def pictures(folder, classes, count):
    for name in classes:
        Path(folder, name).mkdir(parents=True)
        for number, pixels in enumerate(RNG(0).integers(256, size=(count, 12, 12, 3), dtype=np.uint8)):
            Image.fromarray(pixels).save(Path(folder, name, f"{number}.png"))


def adaptive_gd(server):
    features, labels = separable()
    table("embeddings.parquet", vector=list(features), spam=labels)
    table("new.parquet", vector=list(features))
    np.savez("rows.npz", x=features, y=labels)
    return Page({"steps": 40, "shards?": 2, "shard_cpus?": 0}, {"model": 0}, {"rows": features})


def async_sgd(server):
    features, labels = separable()
    table("jobs.csv", worker=["a", "b"] * 40, start=np.arange(80), end=np.arange(80) + 2)
    table("churn.csv", **columns_of(features), left=labels)
    table("new.csv", **columns_of(features))
    np.savez("rows.npz", x=features, y=labels)
    Path("nets.py").write_text("import torch\n\ndef small():\n    return torch.nn.Linear(20, 2)\n")
    tuning = {"lrs": [0.125, 0.5], "sizes": [1, 4], "seeds": 1, "repeats": 2}
    sizes = {"steps": 60, "tuning": tuning, "cluster.workers": 2, "cluster.kill_rounds?": [30]}
    return Page(sizes, {"model": 0})


def chip_placement(server):
    nets = "NetDegree : 3\na B\nb B\np B\n"
    row = "CoreRow Horizontal\nCoordinate : {}\nHeight : 10\nSubrowOrigin : 0 NumSites : 40\nEnd\n"
    files = {
        "ibm01/ibm01.aux": "RowBasedPlacement : ibm01.nodes ibm01.nets ibm01.pl ibm01.scl",
        "ibm01/ibm01.nodes": "a 8 20\nb 4 10\np 1 1 terminal_NI",
        "ibm01/ibm01.scl": "".join(map(row.format, (0, 10, 20))),
        **{"ibm01/ibm01.nets": nets, "ibm01/ibm01.pl": "p 0 0"},
        "n100/n100.blocks": "".join(f"{name} softrectangular 4 1 1\n" for name in "abcd") + "p terminal",
        **{"n100/n100.nets": nets, "n100/n100.pl": "p 0 0"},
        "lib/ram.lef": "MACRO ram CLASS BLOCK ; SIZE 8 BY 4 ; PIN q PORT LAYER m ; RECT 0 0 1 1 ; END END q END ram",
        "top.def": "UNITS DISTANCE MICRONS 100 ; DIEAREA ( 0 0 ) ( 2000 2000 ) ; COMPONENTS 2 ; - a ram ; - b ram ; "
        "END COMPONENTS NETS 1 ; - n ( a q ) ( b q ) ; END NETS END DESIGN",
    }
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    shutil.make_archive("floorplans", "gztar", base_dir="n100")
    moves = {"refining_moves": 100, "annealing_moves": 100, "spreading_steps": 20, "sampling.steps": 4}
    training = {"steps": 2, "batch_size": 2, "generator.circuits": 2, "generator.held_out": 0}
    return Page(moves | training | {"samples": 2, "tasks?": 2, "generator.scale?": "0.1,0.5", "baselines": ["random"]})


def comrl(server):
    Path("my_env.py").write_text("from support.environments import Dial\n\ndef make():\n    return Dial()\n")
    steps, tasks = np.arange(100) % 5 * 1.0, np.arange(100) // 20
    actions = RNG(0).uniform(-2, 2, 100)
    logs = {"obs": steps, "actions": actions, "rewards": -abs(actions - tasks), "new_obs": steps + 1}
    table("logs.parquet", **logs, terminateds=np.zeros(100, bool), task_id=tasks)
    table("first_try.parquet", **{name: column[:5] for name, column in logs.items()})
    sizes = {"steps": 8, "encoder_steps": 4, "updates_per_iteration": 4, "evaluations": 1, "evaluation_episodes": 1}
    generation = {"episodes": 2, "steps": 5, "batch_size": 4, "hidden": [4]}
    episode = dict(zip(["obs", "actions", "rewards", "new_obs"], [each[:5] for each in logs.values()], strict=True))
    return Page(
        sizes | {"generation": generation, "beta?": 1, "filter_steps": 2},
        {"model": 3},
        episode | {"observation": np.zeros(1)},
    )


def elmo(server):
    words = [RNG(seed).choice(list("abcdef"), 3) for seed in range(200)]
    rows = [{"title": f"{' '.join(each)} {number}", "labels": "|".join(each)} for number, each in enumerate(words)]
    for name in "products.csv", "labelled.csv":
        csv.write_csv(pa.Table.from_pylist(rows), name)
    write_json_lines(Path("new.jsonl"), [{"title": row["title"]} for row in rows])
    sizes = {"model": "builtin:tiny", "steps": 4, "batch_size": 8, "select.train_rows": 100, "select.test_rows": 16}
    return Page(sizes, {"model": 2}, beyond=("paper", "data=path/to/tib-titles"))


def exemplar_selection(server):
    from heliostat_algorithms.skipgpt.base_model import Base

    needs_model(CHAT_MODEL)
    rows = [{"text": f"{word} {number}", "label": word[0]} for word in ("cat", "oak") for number in range(30)]
    for name in "tickets.csv", "new.csv":
        csv.write_csv(pa.Table.from_pylist(rows), name)
    write_json_lines(Path("train.jsonl"), rows[::2])
    write_json_lines(Path("test.jsonl"), rows[1::2])
    Path("endpoint.yaml").write_text(json.dumps({"endpoint": server.settings()}))
    for part in (tiny := Base(name="builtin:tiny")).load(), tiny.tokenizer():
        part.save_pretrained("path/to/model")
    sizes = {"calls": 40, "validation": 4, "test": 4, "arms": 8, "top": 2, "shots": 2, "random_sets": 2}
    return Page(sizes | {"embedder": "builtin:tfidf", "bandit.pulls": 10}, {"prompt": 0})


def gflownet(server):
    table("edges.csv", src=["a", "b", "c"], dst=["b", "c", "a"])
    table("rewards.csv", state=["a", "b", "c"], reward=[1, 2, 3])
    Path("tours.py").write_text("def log_reward(states):\n    return -states[:, 0] / 2\n")
    Path("my_space.py").write_text(space := blocks("docs/methods/gflownet.md", "python")[1])
    exec(space, names := {})
    return Page({"steps": 10, "updates_per_iteration": 5, "evaluations": 1, "samples": 50}, {"model": 4}, names)


def grokking(server):
    steps = 10 ** np.arange(6)
    table("history.csv", step=steps, train_loss=1 / steps, test_accuracy=[0.5] * 4 + [1] * 2)
    features, labels = separable()
    table("features.parquet", **columns_of(features[:, 1:]), signal=features[:, 0], label=labels)
    sizes = {"points": 40, "until": 1e8, "columns.test_accuracy?": "test/accuracy"}
    return Page(sizes, beyond=("phases",), earlier={"RUN_ID": 1})


POINTNET = """
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.feat, self.out = nn.Sequential(nn.Conv1d(3, 8, 1)), nn.Linear(8, 2)
        self.feat.add_module("bn3", nn.BatchNorm1d(8))

    def forward(self, points):
        return self.out(self.feat(points).amax(2))

pointnet = Net
"""


def infocons(server):
    import laspy

    clouds = RNG(0).normal(size=(2, 12, 40, 3))
    for name, points in zip(("cup", "mug"), clouds, strict=True):
        Path("scans", name).mkdir(parents=True)
        for number, cloud in enumerate(points):
            np.savetxt(Path("scans", name, f"{number}.xyz"), cloud)
    shutil.make_archive("ModelNet10", "zip", "scans")
    (scan := laspy.create()).xyz = clouds[0, 0]
    scan.write("scan.laz")
    Path("nets.py").write_text(POINTNET)
    exec(POINTNET, names := {})
    torch.save(names["pointnet"]().state_dict(), "best.pth")
    sizes = {"steps": 2, "view.points": 32, "classifier.steps": 2, "deletion": {"rounds": 2, "clouds": 2}, "explain": 1}
    sizes |= {"lime": {"clusters": 4, "queries": 8}, "perturbation.steps": 2, "beta?": "1,3", "refining_queries": 100}
    return Page(sizes | {"augmentation.steps?": 1, "augmentation.mixtures": 4}, {"model": 1})


def judge_tuning(server):
    needs_model(CHAT_MODEL)
    sides = [("right", "wrong", "A"), ("wrong", "right", "B")] * 6
    rows = [
        {"id": number, "prompt": f"task {number}", "response_a": a, "response_b": b, "label": label}
        for number, (a, b, label) in enumerate(sides)
    ]
    for name in "pairs.csv", "new_pairs.csv":
        csv.write_csv(pa.Table.from_pylist(rows), name)
    write_json_lines(Path("pairs.jsonl"), rows)
    table(
        "verdicts.csv", model=["a"] * 12 + ["b"] * 12, pair_id=[*range(12)] * 2, verdict_ab=["a"] * 24, dollars=[1] * 24
    )
    Path("judges.yaml").write_text(json.dumps({"endpoints": {"large": server.settings()}}))
    space = dict.fromkeys(["own_answer", "explanation", "example", "both_orders"], [False])  # noqa: RUF024
    return Page({"max_pairs": 12, "space": space | {"temperature": [0]}, "min_agreement?": 0.1, "rungs": 1})


def kcenter(server):
    for name in "embeddings.parquet", "new.parquet":
        table(name, id=range(200), vector=list(RNG(0).normal(size=(200, 4))))
    table("places.csv", latitude=RNG(0).uniform(-80, 80, 200), longitude=RNG(1).uniform(-180, 180, 200))
    sizes = {"k": 10, "generated": {"rows": 500, "clusters": 8}}
    return Page(sizes, {"selection.parquet": 0}, beyond=("data=s3://bucket/embeddings/",))


def linear_q(server):
    np.savez("my_mdp.npz", P=np.full((2, 2, 2), 0.5), R=np.eye(2))
    sizes = {
        "steps": 64,
        "steps_per_iteration": 32,
        "evaluations": 1,
        "evaluation_episodes": 1,
        "max_episode_steps": 20,
    }
    return Page(sizes)


def mup_transfer(server):
    features, labels = separable(400)
    table("rows.parquet", vector=list(features), label=labels)
    Path("notes.txt").write_text("".join(f"Line {number} of the notes.\n" for number in range(400)))
    layers = "nn.Linear(20, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 2)"
    Path("my_net.py").write_text(
        code := f"from torch import nn\n\ndef make(width):\n    return nn.Sequential({layers})\n"
    )
    exec(code, names := {})
    sizes = {"steps": 10, "evaluations": 5, "width?": 64, "lag.steps?": 4, "check.seeds": 2}
    return Page(sizes, {"PARENT_RUN_ID": 5}, {"make_model": names["make"]})


def ppo_scaling(server):
    Path("my_env.py").write_text("import gymnasium as gym\n\ndef make():\n    return gym.make('CartPole-v1')\n")
    sizes = {"steps": 256, "envs?": "4,8", "rollout": 16, "num_epochs": 1, "minibatch_size?": 32}
    return Page(sizes | {"evaluations": 1, "evaluation_episodes": 2})


def random_horizon(server):
    Path("my_env.py").write_text("from support.environments import Corridor as make\n")
    return Page({"steps": 2, "episodes": 2, "evaluations": 1, "evaluation_episodes": 1, "lr?": "0.01,0.03"})


def ranking(server):
    write_json_lines(Path("battles.jsonl"), [{"model_a": "a", "model_b": "b", "winner": "model_a"}] * 40)
    items, examples = np.repeat(list("abcd"), 40), np.tile(np.arange(40), 4)
    table("scores.csv", model=items, example=examples, loss=np.repeat(np.arange(4), 40))
    outputs = [{"model": item, "prompt": f"task {n}", "output": item} for item in "ab" for n in range(20)]
    write_json_lines(Path("outputs.jsonl"), outputs)
    Path("judges.yaml").write_text(json.dumps({"endpoints": {"large": server.settings()}}))
    Path("arena.py").write_text("def play(a, b, prompt):\n    return 'a' if a < b else 'b'\n")
    return Page({"queries": 300})


MIXTURE = """
from torch import nn

def mixture():
    own, linear = nn.Module(), lambda: nn.Sequential(nn.Flatten(), nn.Linear(3 * 12 * 12, 2))
    own.router, own.experts = linear(), nn.ModuleList([linear(), linear()])
    return own
"""


def robust_moe(server):
    pictures("photos", ["cat", "dog"], 12)
    Path("nets.py").write_text(MIXTURE)
    exec(MIXTURE, names := {})
    torch.save(names["mixture"]().state_dict(), "best.pt")
    attack = {"train_steps": 1, "test_steps": 1, "images": 8}
    sizes = {"steps": 2, "batch_size": 8, "attack": attack, "dual.dial": [], "dual.joint_steps": 1, "baselines": []}
    return Page(sizes, {"model": 2})


def skipgpt(server):
    from heliostat_algorithms.skipgpt.base_model import Base

    for part in (tiny := Base(name="builtin:tiny")).load(), tiny.tokenizer():
        part.save_pretrained("path/to/llama")
    write_json_lines(Path("notes.jsonl"), [{"text": f"Note {number} says {number**2}."} for number in range(2000)])
    question = {"question": "Why?", "choices": {"text": ["one", "two"], "label": ["A", "B"]}, "answerKey": "B"}
    write_json_lines(Path("arc_easy.jsonl"), [question] * 2)
    Path("wiki.txt").write_text("An article. " * 100)
    text = {"max_characters": 30_000, "test_windows": 4, "validation_windows": 4}
    sizes = {"model": "path/to/llama", "steps": 2, "window": 32, "lora.steps?": 2, "text": text}
    return Page(sizes, beyond=("paper",))


def ucdm(server):
    for folder in "photos", "labelled", "new":
        pictures(folder, ["cat", "dog", "fish"], 2)
    save_pipeline(Path("path/to/stable-diffusion"))
    save_encoder(Path("path/to/dinov2-small"))
    sizes = {"steps": 4, "rounds": 2, "stand_in": {"steps": 2, "width": 8}, "pairing.levels": 2, "baselines": []}
    return Page(sizes | {"size?": 8, "protocol.mismatch?": "0.2,0.6"}, {"pairs.npz": 0, "model": 3})
