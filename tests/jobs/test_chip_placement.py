"""The placement job on a user's files."""

import json

import pytest

from heliostat.data.sources import list_files
from heliostat_algorithms.chip_placement.config import LayoutConfig
from heliostat_algorithms.chip_placement.reading import read_design
from heliostat_algorithms.common.named_files import named_files
from support.inline import Inline

pytestmark = pytest.mark.usefixtures("home")


def run(**values):
    return Inline().run("chip_placement", preset="smoke", values={"baselines": [], **values})


@pytest.fixture
def design(tmp_path):
    (folder := tmp_path / "design").mkdir()
    (folder / "d.aux").write_text("RowBasedPlacement : d.nodes d.nets d.pl")
    (folder / "d.nodes").write_text("a 6 6\nb 6 6\nc 3 2\np 0 0 terminal\n")
    (folder / "d.nets").write_text("NetDegree : 2\na\nb\nNetDegree : 2\nc\np\n")
    (folder / "d.pl").write_text("p 0 0\n")
    return folder


def test_a_saved_model_places_a_design_whose_file_reads_back_legal(design):
    model = str(run().trials[0].artifact("model"))
    (trial,) = (
        Inline()
        .run(
            "chip_placement",
            values={
                "saved": model,
                "data": str(design / "d.aux"),
                "layout.die": [0, 0, 12, 9],
                "samples": 2,
                "refining_moves": 2000,
                "annealing_moves": 2000,
                "soft_annealing_moves": 2000,
            },
        )
        .trials
    )
    assert "train/loss" not in trial.metrics
    (design / "d.pl").write_bytes(trial.artifact("placement.pl").read_bytes())
    placed = read_design(named_files(list_files(design)), LayoutConfig(die=(0, 0, 12, 9))).circuit
    report = json.loads(trial.artifact("report.json").read_bytes())
    # At best, a and b touch, and c is in the pad's corner.
    assert (placed.fault(), placed.hpwl(), report["hpwl"], trial.metrics["hpwl"]) == (None, 8.5, 8.5, 8.5)
    assert min(trial.metrics[f"{name}/legal_hpwl"] for name in ("random", "descent", "greedy", "annealing")) >= 8.5
    assert "baselines/annealing/placement.pl" in trial.artifact_names()


def test_where_nothing_is_legal_it_fails_and_writes_no_placement(design):
    (trial,) = run(data=str(design), layout={"die": [0, 0, 11, 11]}, repair_moves=1000).trials
    assert (trial.status, "could be made legal" in trial.error) == ("failed", True)
    assert "placement.pl" not in trial.artifact_names()


def test_a_sweep_over_the_generator_says_what_transfers(design):
    study = run(data=str(design), layout={"die": [0, 0, 20, 20]}, generator={"scale": "0.05,0.5", "held_out": 0})
    assert f"at scale {(0.05, 0.5)[study.values('diffusion/legal_hpwl').argmin()]} transfer best" in study.conclusion
    assert "transfer.png" in study.artifact_names()


@pytest.mark.slow
def test_ray_tasks_generate_and_sample_the_same(private_ray):
    private_ray.connect()
    here, spread = (run(tasks=tasks, samples=6, **{"generator.circuits": 260}).trials[0] for tasks in (0, 2))
    assert spread.artifact("placement.pl").read_bytes() == here.artifact("placement.pl").read_bytes()
    assert spread.metrics["diffusion/sampled_hpwl"] == here.metrics["diffusion/sampled_hpwl"]
