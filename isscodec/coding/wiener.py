"""The two-channel Wiener filter at one time-frequency point."""

from isscodec.runtime.jit import inline_kernel

Covariance = tuple[float, float, float]  # a real symmetric 2 x 2 matrix: (left, cross, right)
Matrix = tuple[float, float, float, float]  # 2 x 2, in row-major order


@inline_kernel
def compute_wiener_gain(source: Covariance, interference: Covariance) -> Matrix:
    """Return `source (source + interference)^-1`, which maps the mix to the posterior mean."""
    left = source[0] + interference[0]
    cross = source[1] + interference[1]
    right = source[2] + interference[2]
    inverse_determinant = 1.0 / (left * right - cross * cross)
    return (
        (source[0] * right - source[1] * cross) * inverse_determinant,
        (source[1] * left - source[0] * cross) * inverse_determinant,
        (source[1] * right - source[2] * cross) * inverse_determinant,
        (source[2] * left - source[1] * cross) * inverse_determinant,
    )
