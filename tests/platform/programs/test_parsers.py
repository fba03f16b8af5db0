"""A script's options are found and checked, and reach it as its own parser understands them."""

import json

import pytest

from heliostat import UsageError
from heliostat.cli.programs import read_launch
from support.written import finished, write_files

REPORT = "import json; json.dump(got, open('got.json', 'w'), default=str); print('loss=1')"
TEXT = """a b; $(touch pwned) 'q' "d" -x \\ #é"""
SCRIPTS = {
    "argparse": f"""
        import argparse
        first = argparse.ArgumentParser(add_help=False)
        first.add_argument("--defaults")
        parser = argparse.ArgumentParser(parents=[first])
        first.parse_known_args()
        parser.add_argument("name")
        parser.add_argument("--learning-rate", dest="lr", type=float, default=1.0)
        parser.add_argument("--sizes", type=int, nargs="+")
        parser.add_argument("--no-cache", dest="cache", action="store_false")
        parser.add_argument("--seed", type=int, default=99)
        if __name__ == "__main__":
            got = vars(parser.parse_args())
            {REPORT}
    """,
    "click": f"""
        import click
        @click.command()
        @click.argument("name")
        @click.option("--lr", default=1.0)
        @click.option("--sizes", type=int, multiple=True)
        @click.option("--cache/--no-cache", default=True)
        @click.option("--seed", default=99)
        def main(**got):
            {REPORT}
        main()
    """,
    "typer": f"""
        import typer
        def main(name: str, lr: float = 1.0, sizes: list[int] = [], cache: bool = True, seed: int = 99):
            got = dict(locals())
            {REPORT}
        typer.run(main)
    """,
    "tyro": f"""
        import dataclasses, tyro
        @dataclasses.dataclass
        class Args:
            name: str
            lr: float = 1.0
            sizes: tuple[int, ...] = ()
            cache: bool = True
            seed: int = 99
        got = vars(tyro.cli(Args))
        {REPORT}
    """,
    "hydra": f"""
        import hydra, omegaconf
        @hydra.main(version_base=None, config_path="conf", config_name="config")
        def main(config):
            got = omegaconf.OmegaConf.to_container(config)
            {REPORT}
        main()
    """,
    "transformers": f"""
        import dataclasses
        from transformers import HfArgumentParser
        @dataclasses.dataclass
        class Args:
            name: str
            lr: float = 1.0
            sizes: list[int] = dataclasses.field(default_factory=list)
            cache: bool = True
            seed: int = 99
        got = vars(HfArgumentParser(Args).parse_args_into_dataclasses()[0])
        {REPORT}
    """,
}
HYDRA = {
    "conf/config.yaml": "defaults: [_self_, model: small]\nname: x\nlr: 1\nsizes: []\ncache: true\nseed: 99",
    "conf/model/small.yaml": "width: 1",
    "conf/model/deep.yaml": "width: 2\ndepth: 3",
}


def got(study):
    finished(study)
    return [json.loads(trial.file("got.json").read_text()) for trial in study.trials]


@pytest.mark.parametrize(
    "parser", [pytest.param(each, marks=[] if each == "argparse" else pytest.mark.slow) for each in SCRIPTS]
)
def test_values_flags_lists_positionals_and_the_seed_reach_the_script(inline, project, parser):
    write_files(project, {"train.py": SCRIPTS[parser], **HYDRA})
    values = [f"name={json.dumps(TEXT)}", "lr=1e-5", "sizes=[3,4]", "cache=false"]
    study = inline.typed("train.py", *values, "--seeds", 2, "--objective", "loss:min")
    for seed, seen in enumerate(got(study)):
        assert seen.items() >= {"name": TEXT, "lr": 1e-5, "sizes": [3, 4], "cache": False, "seed": seed}.items()
    assert not list(project.parent.rglob("pwned"))
    with pytest.raises(UsageError, match=r"no option 'size'\. Did you mean 'sizes'"):
        inline.typed("train.py", "name=a", "size=[1]", "--objective", "loss:min")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["name=a", "lr=fast"], "lr: Input should be a valid number"),
        (["lr=0.1"], "train needs name: pass name=VALUE"),
        (["name=a", "--lr", "0.1"], "Fields are set as lr=VALUE"),
        (["name=a", "--", "--api-key", "abc123"], "holds a secret"),
    ],
)
def test_a_wrong_launch_is_refused_before_any_trial(inline, project, home, arguments, message):
    write_files(project, {"train.py": SCRIPTS["argparse"]})
    with pytest.raises(UsageError, match=message):
        inline.typed("train.py", "--objective", "loss:min", *arguments)
    assert not (home / "trials").exists()


def test_argparses_rarer_forms_and_subcommands(inline, project):
    script = f"""
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("-v", action="count", default=0)
        parser.add_argument("--shuffle", type=bool, default=True)
        commands = parser.add_subparsers(dest="mode", required=True)
        commands.add_parser("test").add_argument("--split")
        fit = commands.add_parser("fit")
        fit.add_argument("offset", type=float)
        fit.add_argument("--batch-size", type=int)
        fit.add_argument("--model_config", action="append")
        got = vars(parser.parse_args())
        {REPORT}
    """
    write_files(project, {"train.py": script})
    values = ["offset=-1e-3", "v=2", "shuffle=false", "batch-size=loguniform:16:256", "model_config=[a,b]"]
    seen = got(inline.typed("train.py", "fit", *values, "--samples", 2, "--objective", "loss:min"))
    assert len({each.pop("batch_size") for each in seen} & set(range(16, 257))) == 2
    assert seen[0] == {"v": 2, "shuffle": False, "mode": "fit", "offset": -1e-3, "model_config": ["a", "b"]}
    for wrong, message in (
        (["fitt"], "Did you mean 'fit'"),
        (["test", "offset=1"], "no option 'offset'"),
        ([], "needs mode"),
    ):
        with pytest.raises(UsageError, match=message):
            inline.typed("train.py", *wrong, "--objective", "loss:min")


@pytest.mark.slow
def test_hydras_groups_are_swept_beside_their_own_values(inline, project):
    write_files(project, {"train.py": SCRIPTS["hydra"], **HYDRA})
    seen = got(inline.typed("train.py", "model.width=7", "model=small,deep", "+extra=1", "--objective", "loss:min"))
    assert [(each["model"], each["extra"]) for each in seen] == [({"width": 7}, 1), ({"width": 7, "depth": 3}, 1)]


def test_fire_gets_pythons_literals(inline, project):
    write_files(project, {"train.py": f"import fire\ndef main(**got):\n    {REPORT}\nfire.Fire(main)"})
    values = ["amp=false", "ema=true", "clip=null", "masks=[true,false]", "lr=1e-3", "name=adam"]
    expected = {"amp": False, "ema": True, "clip": None, "masks": [True, False], "lr": 1e-3, "name": "adam"}
    assert got(inline.typed("train.py", *values, "--objective", "loss:min")) == [expected]


def test_a_script_that_sets_its_globals_from_its_arguments(inline, project):
    settings = """
        for word in sys.argv[1:]:
            name, text = word.removeprefix("--").split("=")
            assert type(eval(text)) is type(globals()[name])
            globals()[name] = eval(text)
    """
    script = (
        f"import sys\ndropout = 0.5\nfast = True\nexec(open('settings.py').read())\ngot = [dropout, fast]\n{REPORT}"
    )
    write_files(project, {"train.py": script, "settings.py": settings})
    assert got(inline.typed("train.py", "dropout=0", "fast=false", "--objective", "loss:min")) == [[0.0, False]]
    assert got(inline.typed("train.py", "dropout=0.25", "--objective", "loss:min", "--", "--dropout=0.75")) == [
        [0.25, True]
    ]
    with pytest.raises(UsageError, match="Did you mean 'dropout'"):
        inline.typed("train.py", "droput=0", "--objective", "loss:min")


@pytest.mark.parametrize(
    "script",
    [
        "lr = 0.1",
        "import sys; code = open(sys.argv[0]).read()",
        "import sys; lr = float(sys.argv[1])",
        "import argparse; argparse.ArgumentParser().parse_args([])",
    ],
)
def test_a_value_that_would_not_reach_the_script_is_refused(home, project, script):
    write_files(project, {"train.py": script})
    with pytest.raises(UsageError, match=r"lr would not reach it.*-- python train.py \{lr\}"):
        read_launch("heliostat run", ["train.py", "lr=1,2", "--objective", "loss:min"])


def test_looking_for_the_options_leaves_the_project_alone_and_names_a_crash(home, project):
    write_files(project, {"train.py": "import argparse\nopen('trace', 'w').close()\nimport not_installed"})
    with pytest.raises(UsageError, match=r"(?s)failed before it read its options.*No module named 'not_installed'"):
        read_launch("heliostat run", ["train.py", "--objective", "loss:min"])
    assert not (project / "trace").exists()


def test_help_lists_the_scripts_options(home, project, capsys):
    write_files(project, {"train.py": SCRIPTS["argparse"]})
    with pytest.raises(SystemExit):
        read_launch("heliostat run", ["train.py", "--help"])
    assert {"  lr=1.0", "  name (required)", "  seed (the trial's seed)"} <= set(capsys.readouterr().out.splitlines())
