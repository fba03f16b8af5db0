"""`heliostat list` and `heliostat run`."""

from collections.abc import Sequence

from heliostat.cli.arguments import Parser
from heliostat.cli.launching import job_main
from heliostat.spec.jobs import JobSpec, find_job, load_job, shipped_scripts


def list_jobs(arguments: Sequence[str]) -> int:
    Parser("heliostat list", "Show the jobs that ship with Heliostat.").read(arguments)
    for name, script in shipped_scripts().items():
        job = load_job(script)
        print(f"{name:<20} {next(iter(job.description.splitlines()), '')}")
        print(f"{'':<20} presets: {', '.join(job.presets)}")
    return 0


def leading_job(command: str, description: str, arguments: Sequence[str]) -> JobSpec:
    """Load the job that the first argument names. Its fields decide what the other arguments may be."""
    parser = Parser(f"heliostat {command}", f"{description} Put --help after the job to see its fields and all flags.")
    parser.add_argument("job", metavar="NAME_OR_PATH", help="a shipped job, FILE.py or FILE.py:NAME")
    return find_job(parser.parse_args(arguments[:1]).job)


def run(arguments: Sequence[str]) -> int:
    job = leading_job("run", "Run or sweep a job.", arguments)
    return job_main(job, arguments[1:], f"heliostat run {arguments[0]}")
