"""The code that the manual shows."""

import re
import shlex

from support.commands import CHECKOUT

PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (CHECKOUT / page).read_text(), re.MULTILINE | re.DOTALL)


def commands(page):
    """The words of each line of the page's shell blocks."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def write_readme_job(folder):
    script = folder / "descent.py"
    script.write_text(blocks("README.md", "python")[0])
    script.chmod(0o755)
    return script
