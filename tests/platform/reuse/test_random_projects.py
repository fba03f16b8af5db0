"""Random projects and edits: a launch equals one with `--fresh`, and computes only after what it read has changed."""

import random
from pathlib import Path

import pytest

from support.written import finished, write_job

pytestmark = pytest.mark.slow

EDITS = 14
READERS = ["open({}).read()", "Path({}).read_bytes()", "pa.OSFile({}).read().decode()", "os.popen('cat ' + {}).read()"]


class World:
    """Modules import some of the later ones and read some files and variables. The oracle is the graph itself."""

    def __init__(self, rng, project, outside, monkeypatch):
        self.rng, self.project, self.monkeypatch = rng, project, monkeypatch
        self.files = [f"{place}/{name}.txt" for place in ("data", outside) for name in "abc"]
        self.optional = [f"{place}/extra.txt" for place in ("data", outside)]
        self.variables = [f"LAB_{name}" for name in "ABC"]
        self.modules = [f"m{number}" for number in range(6)]
        self.uses = {
            module: [
                *rng.sample(later := self.modules[number + 1 :], min(len(later), rng.randrange(3))),
                *rng.sample(self.files + self.optional + self.variables, 2),
            ]
            for number, module in enumerate(self.modules)
        }
        self.readers = {file: rng.choice(READERS) for file in self.files}
        self.values = dict.fromkeys([*self.modules, *self.files, *self.variables], 1) | dict.fromkeys(self.optional)
        self.comments = dict.fromkeys(self.modules, 0)
        (project / "pyproject.toml").touch()
        (project / "data").mkdir()
        for name in self.values:
            self.apply(name)
        write_job(project, "import importlib\ntrial.log(0, {'loss': importlib.import_module(config.top).value()})",
                  fields="top: str")  # fmt: skip

    def term(self, name):
        if name in self.modules:
            return f"{name}.value()"
        if name in self.variables:
            return f"int(os.environ.get({name!r}, 0))"
        if name in self.optional:
            return f"(int(open({name!r}).read()) if os.path.exists({name!r}) else 0)"
        return f"int({self.readers[name].format(repr(name))})"

    def apply(self, name):
        value = self.values[name]
        if name in self.variables:
            self.monkeypatch.setenv(name, str(value)) if value else self.monkeypatch.delenv(name, raising=False)
        elif name in self.modules:
            imports = ", ".join(["os", "pyarrow as pa", *(each for each in self.uses[name] if each in self.modules)])
            terms = " + ".join(f"{3 + 2 * place} * {self.term(each)}" for place, each in enumerate(self.uses[name]))
            padding = "# a comment\n\n" * self.comments[name]
            source = (
                f"{padding}import {imports}\nfrom pathlib import Path\ndef value():\n    return {value} + {terms}\n"
            )
            (self.project / f"{name}.py").write_text(source)
        else:
            Path(name).write_text(str(value)) if value else Path(name).unlink(missing_ok=True)

    def edit(self):
        rng, kind = self.rng, self.rng.choice(["value"] * 5 + ["comment", "new"])
        if kind == "new":
            file = rng.choice([self.project / "notes.py", self.project / "data/new.txt", Path(self.files[-1] + "2")])
            file.unlink() if file.exists() else file.touch()
            return
        name = rng.choice(self.modules if kind == "comment" else list(self.values))
        if kind == "comment":
            self.comments[name] += 1
        else:
            choices = [1, 2, None] if name in self.optional + self.variables else [1, 2]
            self.values[name] = rng.choice([each for each in choices if each != self.values[name]])
        self.apply(name)

    def read_by(self, name):
        return {(name, self.values[name])}.union(*map(self.read_by, self.uses.get(name, ())))


@pytest.mark.parametrize("seed", range(3))
def test_a_launch_equals_a_fresh_one_and_computes_only_what_it_must(
    inline, project, outside, tmp_path, monkeypatch, seed
):
    world, computed = World(random.Random(seed), project, outside, monkeypatch), []
    values, counts = {"top": "m0,m1"}, {True: 0, False: 0}
    for _ in range(EDITS):
        study = inline.run("job.py", values=values, slots=1)
        assert finished(study) == finished(inline.run("job.py", values=values, fresh=True, home=tmp_path / "other"))
        for top, trial in zip(("m0", "m1"), study.trials, strict=True):
            assert trial.reused == ((top, world.read_by(top)) in computed)
            computed.append((top, world.read_by(top)))
            counts[trial.reused] += 1
        world.edit()
    assert min(counts.values()) > 3
