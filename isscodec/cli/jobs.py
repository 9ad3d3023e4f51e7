"""The options of the commands that process many songs."""

import click

MAX_JOB_COUNT = 256  # arbitrary: rejects a mistyped value before it starts that many processes

jobs_option = click.option(
    "-j",
    "--jobs",
    type=click.IntRange(1, MAX_JOB_COUNT),
    metavar="N",
    help="Number of worker processes, which share the cores.  [default: 1]",
)
scheduler_option = click.option(
    "--scheduler",
    metavar="ADDRESS",
    help="Run on this Dask cluster, whose workers must see the same paths. Needs the 'cluster' "
    "extra.",
)
