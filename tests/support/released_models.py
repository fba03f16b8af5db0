"""Tiny saved models and checkpoints of release ccfae1d, and what they give. To write the archive again:

git archive ccfae1d algorithms | tar -x -C FOLDER
PYTHONPATH=FOLDER/algorithms:tests python -m support.released_models
"""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import torch

from heliostat_algorithms.adaptive_gd import config as gd_config
from heliostat_algorithms.adaptive_gd import datasets as gd_data
from heliostat_algorithms.adaptive_gd import fitting
from heliostat_algorithms.adaptive_gd import saving as gd_saving
from heliostat_algorithms.async_sgd import config as sgd_config
from heliostat_algorithms.async_sgd import experiment as sgd_experiment
from heliostat_algorithms.async_sgd import saving as sgd_saving
from heliostat_algorithms.chip_placement.denoiser import Denoiser
from heliostat_algorithms.common.llm.progress import Progress
from heliostat_algorithms.common.stages import Stages
from heliostat_algorithms.comrl import agent
from heliostat_algorithms.elmo import tagger
from heliostat_algorithms.exemplar_selection import prompt
from heliostat_algorithms.gflownet import sampler
from heliostat_algorithms.grokking import simulation
from heliostat_algorithms.grokking.sample import draw_sample
from heliostat_algorithms.infocons import explainer
from heliostat_algorithms.judge_tuning.judge import Judge
from heliostat_algorithms.kcenter import saving as centres
from heliostat_algorithms.linear_q import finite_run
from heliostat_algorithms.linear_q.mdp import trap
from heliostat_algorithms.robust_moe import saving as moe
from heliostat_algorithms.skipgpt import saving as skip
from heliostat_algorithms.ucdm import classifier, generators
from support.journals import FolderJournal

ARCHIVE = Path(__file__).with_name("released_models.zip")
ROWS = np.random.default_rng(0).uniform(size=(48, 3))
PIXELS = ROWS.reshape(-1, 1, 4, 4).astype(np.float32)


def patterned(module):
    """Weights that repeat, so that they pack into a few bytes."""
    for weight in module.parameters():
        weight.data = (torch.arange(weight.numel()) % 23 - 11).view_as(weight) / 64
    return module


def numbers_in(module):
    return [each.double().sum().item() for each in module.state_dict().values()]


def save_models(root):
    """Calls the release's constructors, so it need not run on later code."""
    from scipy.sparse import csr_array

    from heliostat_algorithms.common.images import Images
    from heliostat_algorithms.common.llm.config import Endpoint
    from heliostat_algorithms.elmo import dataset, training
    from heliostat_algorithms.robust_moe.experiment import Outcome
    from heliostat_algorithms.skipgpt import lora

    card = gd_saving.Card(slope=1, log_risk=-2, classes=["no", "yes"], columns=["a", "b", "c"])
    gd_saving.Separator(card, ROWS[:1] - 0.3, np.zeros(1)).save(root / "adaptive_gd")

    card = sgd_saving.Card(model="logistic", error=float("inf"), classes=[3, 7])
    weights = {"weight": ROWS[1] - 0.5, "bias": np.zeros(1)}
    sgd_saving.Trained(card, weights, {"mean": ROWS[2], "scale": ROWS[3]}).save(root / "async_sgd")

    patterned(Denoiser("small")).save(root / "chip_placement")

    settings, layout = agent.CertainSettings(hidden=[8], encoder_hidden=[8]), agent.Layout(3, 2)
    network = patterned(agent.Network(layout, -np.ones(2), np.ones(2), settings))
    agent.AdaptiveAgent(agent.Card(settings=settings, layout=layout, validation_score=1), network).save(root / "comrl")

    rows = dataset.Split(ROWS.astype(np.float32), csr_array(ROWS > 0.5))
    labels = dataset.LabelSet(tagger.Vocabulary(["a", "b", "c"], True), (ROWS > 0.5).sum(0), len(ROWS), np.arange(3))
    config = training.ElmoConfig(steps=4, batch_size=8)
    training.Training(config, dataset.Dataset(rows, rows, None, labels), None).run().tagger.save(root / "elmo")

    sets = [(prompt.Example("one", "odd"), prompt.Example("two", "even"))]
    few_shot = prompt.FewShotPrompt(name="model", model="owner/model", task=prompt.Task(), sets=sets)
    few_shot.save(root / "exemplar_selection")

    card = sampler.Card(env="hypergrid", env_args={}, settings=sampler.GFlowNetSettings(hidden=8), longest=100)
    problem = sampler.Problem(sampler.make_space(card.env, {}), card.settings)
    sampler.Sampler(card, problem, patterned(problem.new_network())).save(root / "gflownet")

    config = explainer.InfoConsConfig(model_args={"width": 8}, view={"points": 32})
    model = explainer.Classifier(patterned(explainer.build_classifier(config, 2)), config.view).eval()
    channels, _ = model.probe(torch.rand(2, 32, 3))
    shown = config.model_dump(include={"model", "model_args", "view", "rank"})
    card = explainer.Card(**shown, classes=["a", "b"], channels=channels, kept_probability=0.5)
    explainer.Explainer(card, model, patterned(explainer.Bottleneck(channels, config.rank))).save(root / "infocons")

    endpoint = Endpoint(base_url="http://localhost:8000/v1", model="model", price_in=1, price_out=2)
    Judge(name="judge", model=endpoint, validation=0.5).save(root / "judge_tuning")

    picked = centres.Centres(centres.Card(metric="euclidean"), centres.Block.of(ROWS[:4], np.array(list("abcd"))))
    picked.save(root / "selection.parquet", np.ones(4, int))

    config = moe.RobustMoEConfig(expert_args={"width": 8}, experts=2)
    mixture = patterned(moe.build_mixture(config, torch.tensor(PIXELS), 2))
    images = Images.of(PIXELS, None, False, None, "pixels")
    moe.save_models(config, Outcome([0, 1], mixture, mixture, None, {}, 0.5), images, root / "robust_moe")

    base, layout, low_rank = skip.Base(name="builtin:tiny"), skip.RouterLayout(), skip.LoraConfig(rank=2)
    model = skip.SkipModel(base.load(), layout)
    lora.add_lora(model, low_rank, seed=0)
    adapter = {name: each for name, each in patterned(model).state_dict().items() if "lora_" in name}
    card = skip.Card(base=base, layout=layout, sparsity=0.25, budget_unit="modules", threshold=0, lora=low_rank)
    skip.Tuned(card, skip.router_weights(model), adapter).save(root / "skipgpt")

    card = classifier.Card(classes=["a", "b"], backbone="mlp", shape=(1, 4, 4))
    classifier.Classifier(card, patterned(classifier.OpenSetNetwork("mlp", card.shape, 2))).save(root / "ucdm")
    card = generators.StandInCard(classes=["a", "b"], shape=(1, 4, 4), width=8)
    patterned(generators.StandIn(card)).save(root / "generator")


MODELS = {
    "adaptive_gd": lambda path: gd_saving.Separator.load(path).scores(ROWS, ["C", "a", "b"]),
    "async_sgd": lambda path: sgd_saving.Trained.load(path).predict(ROWS),
    "chip_placement": lambda path: numbers_in(Denoiser.load(path)),
    "comrl": lambda path: agent.AdaptiveAgent.load(path).act(ROWS).ravel(),
    "elmo": lambda path: [each["score"] for each in json.loads(tagger.load_text_tagger(path)(["0:1 2:0.5"], 2)[0])],
    "exemplar_selection": lambda path: prompt.FewShotPrompt.load(path).texts(["three"]),
    "generator": lambda path: [generators.StandIn.load(path).digest()],
    "gflownet": lambda path: [each["log_reward"] for each in sampler.Sampler.load(path).draw(8, seed=0)],
    "infocons": lambda path: explainer.Explainer.load(path).explain(explainer.Cloud("cloud", ROWS)).scores,
    "judge_tuning": lambda path: [Judge.load(path).model_dump_json()],
    "robust_moe": lambda path: moe.Saved.load(path).model("dual")(torch.tensor(PIXELS)).detach().ravel(),
    "selection.parquet": lambda path: centres.Centres.load(path).block.points.ravel(),
    "skipgpt": lambda path: skip.load_text_generator(path)(["Once", "upon"], 4),
    "ucdm": lambda path: classifier.Classifier.load(path).predict(PIXELS)["probability"].to_pylist(),
}


def run_adaptive_gd(journal):
    config = gd_config.AdaptiveGDConfig(steps=10, baselines=[], generated={"rows": 20, "dimensions": 3})
    return fitting.fit(config, gd_data.Dataset.generate(config.generated, 0), journal=journal).weights.ravel()


def run_async_sgd(journal):
    config = sgd_config.AsyncSGDConfig(driver="simulated", steps=40, baselines=[])
    return sgd_experiment.Experiment(config, journal=journal).run().point


def run_grokking(journal):
    config = simulation.GrokkingConfig(points=20, until=1e8)
    return simulation.simulate(draw_sample(config, 0), config, journal).weights


def run_linear_q(journal):
    settings = finite_run.LinearQSettings(lr=0.001, gamma=0.5, steps_per_iteration=10)
    return finite_run.run_on_mdp(trap(), settings, 400, 0, journal).online


def run_replies(journal):
    progress = Progress(journal)
    progress.record(3, {})
    return [progress.step]


def run_stages(journal):
    layer = patterned(torch.nn.Linear(3, 1))
    optimizer = torch.optim.Adam(layer.parameters())

    def take_step(_):
        optimizer.zero_grad()
        layer(torch.rand(4, 3)).square().mean().backward()
        optimizer.step()
        return {}

    Stages(journal, 0).train("layer", layer, [optimizer], 8, take_step)
    return numbers_in(layer)


RUNS = [run_adaptive_gd, run_async_sgd, run_grokking, run_linear_q, run_replies, run_stages]


def write_archive(root):
    save_models(root)
    outputs = {name: use(root / name) for name, use in MODELS.items()}
    for run in RUNS:
        folder = root / run.__name__
        folder.mkdir()
        outputs[run.__name__] = run(FolderJournal(folder))
        for later in sorted(folder.iterdir(), key=lambda path: int(path.name))[1:]:
            shutil.rmtree(later)
    (root / "outputs.json").write_text(json.dumps({name: np.asarray(each).tolist() for name, each in outputs.items()}))
    shutil.make_archive(ARCHIVE.with_suffix(""), "zip", root)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write_archive(Path(scratch))
