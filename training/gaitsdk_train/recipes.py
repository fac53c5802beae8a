"""Validation and the learning rate schedule, shared by backbone and SetTransformer recipes."""

from enum import StrEnum

from gaitsdk.errors import InvalidArgument

_WARM_UP_FRACTION = 0.05


def check_choices(recipe: object, **fields: type[StrEnum]) -> None:
    """Raise `InvalidArgument` unless each named field of `recipe` is a member of its enum."""
    for name, choices in fields.items():
        if getattr(recipe, name) not in tuple(choices):
            raise InvalidArgument(f"{name} must be {' or '.join(choices)}, not {getattr(recipe, name)!r}.")


def compute_learning_rate_factor(step: int, step_count: int) -> float:
    """Return the factor on the peak learning rate at zero-based `step`: linear warm-up, then linear decay."""
    return min((step + 1) / (_WARM_UP_FRACTION * step_count), 1 - step / step_count)
