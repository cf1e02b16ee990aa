"""What a model is asked. To add a method, write its file here and list it in `METHODS`."""

from collections.abc import Callable, Mapping

from venire.judges.methods import pairwise, pointwise, reference
from venire.judges.methods.base import Method

# By the name that `method:` takes; each is built from the judge's `criteria`.
# `pointwise-rubric` is not listed, because it is built from a rubric.
METHODS: Mapping[str, Callable[[str | None], Method]] = {
    "pointwise-bool": pointwise.pointwise,
    "reference": reference.reference,
    "pairwise": pairwise.pairwise,
}
