"""The `jobs` and `scheduler` arguments of the functions that process many songs."""

from collections.abc import Callable

from isscodec.arguments import check_type, parse_optional, parse_positive_integer
from isscodec.errors import UsageError
from isscodec.runtime.executor import Executor
from isscodec.runtime.extras import import_extra


def create_executor(
    jobs: int | None, scheduler: str | None, warn: Callable[[str], None]
) -> Executor:
    """Return an executor on `jobs` local processes, or on the Dask cluster at `scheduler`."""
    process_count = parse_optional(parse_positive_integer, "jobs", jobs)
    check_type("scheduler", scheduler, (str, type(None)), "an address such as 'tcp://host:8786'")
    if scheduler and process_count:
        raise UsageError(
            "`jobs` cannot be combined with `scheduler`: the cluster's workers set the parallelism"
        )
    if scheduler:
        import_extra("distributed", "cluster", "`scheduler`")
    return Executor(process_count or 1, scheduler, warn)
