"""The configuration of a reproduction."""

from dataclasses import dataclass
from enum import StrEnum

from gaitsdk.errors import InvalidArgument
from gaitsdk.evaluation.scenarios import SplitBy
from gaitsdk_train.backbones import Architecture, Recipe, Scaling
from gaitsdk_train.set_transformer.recipe import EnrollerRecipe


class Part(StrEnum):
    """A table or figure of the paper."""

    TABLE_1 = "table1"
    TABLE_2 = "table2"
    TABLE_3 = "table3"
    TABLE_4 = "table4"
    TABLE_5 = "table5"
    FIGURE_3 = "figure3"
    FIGURE_4 = "figure4"
    FIGURE_5 = "figure5"
    FIGURE_6 = "figure6"


class Preset(StrEnum):
    """A named `Settings`."""

    PAPER = "paper"
    QUICK = "quick"


@dataclass(frozen=True)
class Settings:
    """The defaults are the paper's, where it states them. Each seed is tested on `draws` scenarios."""

    parts: tuple[Part, ...] = tuple(Part)
    split: SplitBy = SplitBy.WALK
    seeds: int = 5
    draws: int = 4
    ks: tuple[int, ...] = (1, 2, 4, 8, 16, 32)
    steps: int = EnrollerRecipe.steps
    fine_tuning_galleries: int = 600
    architectures: tuple[Architecture, ...] = (
        Architecture.GAITPT,
        Architecture.GAITFORMER,
        Architecture.GAITGRAPH,
    )
    dimensions: tuple[int, ...] = (128, 256, 512)
    scaling: Scaling = Scaling.ORIGINAL
    backbone_steps: int = Recipe.steps
    device: str | None = None

    def __post_init__(self) -> None:
        for name in ("seeds", "draws", "fine_tuning_galleries", "backbone_steps"):
            if getattr(self, name) < 1:
                raise InvalidArgument(f"{name} must be at least 1, not {getattr(self, name)!r}.")
        for k in self.ks:
            EnrollerRecipe(k=k, steps=self.steps)


PRESETS = {
    Preset.PAPER: Settings(),
    Preset.QUICK: Settings(
        seeds=3, ks=(2, 4, 8, 16), steps=600, dimensions=(128,), scaling=Scaling.BODY, backbone_steps=1800
    ),
}
