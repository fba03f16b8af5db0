"""The code that the manual shows."""

import re
import shlex

from support.commands import CHECKOUT

PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").rglob("*.md"))]
PLAIN_SCRIPT = {
    "train.py": """
        import argparse
        parser = argparse.ArgumentParser()
        for name, default in {"lr": 0.1, "epochs": 9, "seed": 0}.items():
            parser.add_argument(f"--{name}", type=type(default), default=default)
        args = parser.parse_args()
        for epoch in range(1, args.epochs + 1):
            print(f"epoch {epoch}: val loss {args.lr + args.seed / 100 + 1 / epoch:.6f}")
    """,
    "train.sh": "#!/bin/sh\necho val_loss=$1\n",
    "sweep.yaml": "{program: train.py, method: grid, metric: {name: val_loss}, parameters: {lr: {values: [0.2, 0.1]}}}",
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (CHECKOUT / page).read_text(), re.MULTILINE | re.DOTALL)


def commands(page):
    """The words of each line of the page's shell blocks."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def write_manuals_job(folder):
    script = folder / "descent.py"
    script.write_text(blocks("docs/jobs.md", "python")[0])
    script.chmod(0o755)
    return script
