"""The separation methods, in order of precedence."""

from isscodec.separation.methods.base import SeparationMethod, SeparationProblem
from isscodec.separation.methods.joint_fit import JointFitMethod
from isscodec.separation.methods.label_ensemble import LabelEnsembleMethod

# The last two cover every problem between them, so a more specific method goes before them.
METHODS: tuple[SeparationMethod, ...] = (LabelEnsembleMethod(), JointFitMethod())


def select_method(problem: SeparationProblem) -> SeparationMethod:
    """Return the first of `METHODS` that is applicable."""
    return next(method for method in METHODS if method.is_applicable(problem))
