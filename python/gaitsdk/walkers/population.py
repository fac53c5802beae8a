"""The parameters of simulated people, and how they vary between sites, people, walks and body sides."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gaitsdk.walkers.sampling import Array, Sampler

HARMONIC_COUNT = 3
TERM_COUNT = 1 + 2 * HARMONIC_COUNT
# The range among sites of the fraction of a person's unusual proportions that the estimator preserves.
_PROPORTION_FIDELITY = (0.3, 1.0)
# The range among sites of a factor on `Curve.walk_ratio`, which was measured within one laboratory session.
_WALK_SCALES = (1.2, 2.2)

# Distances between joint centers in meters for a stature of 1.7 m, and the log ratio of male to average.
_DIMENSIONS = {
    "stature": (1.7, 0.038),
    "thigh": (0.395, 0.0),
    "shin": (0.405, -0.019),
    "torso": (0.525, 0.011),
    "half_shoulder_width": (0.172, 0.027),
    "half_hip_width": (0.105, -0.049),
    "upper_arm": (0.295, -0.001),
    "forearm": (0.24, 0.014),
    "neck": (0.175, 0.012),
    "head_scale": (1.0, -0.013),
    "girth": (1.0, 0.006),
}
# Cholesky factor of the within-sex covariance of log stature and of the other dimensions' log ratios to
# stature in ANSUR II, in thousandths.
_DIMENSION_CHOLESKY = (
    (39,),
    (6, 49),
    (9, 1, 38),
    (-3, -34, -21, 28),
    (-13, -1, 0, -5, 40),
    (-11, -10, -6, 14, 17, 62),
    (3, 6, 12, 6, 3, 3, 29),
    (3, 12, 18, 0, 7, -1, 6, 37),
    (-4, -7, -19, -72, 0, -7, -2, 0, 42),
    (-26, 0, 1, -3, 5, 4, 0, 3, -7, 33),
    (-14, -7, -6, 30, 32, 77, 3, 1, -13, 5, 70),
)


class Curve(NamedTuple):
    """The distribution of a periodic signal of the left side. The right side is half a stride later.

    Terms are the mean, then the cosine and sine of each harmonic. Phase 0 has the left foot furthest ahead.
    """

    terms: tuple[float, ...]
    """The population mean at 1.3 m/s."""
    person_std: tuple[float, ...]
    """Between people: of the mean, then of each harmonic's terms."""
    pace_slope: tuple[float, ...] = ()
    """The change of each term per unit of log speed."""
    walk_ratio: float = 0.45
    """The standard deviation between walks, as a fraction of `person_std`."""
    side_ratio: float = 0.35
    """The standard deviation of each side's own part, as a fraction of `person_std`."""
    gain_std: float = 0.25
    """Between people, of the log amplitude."""
    lag_std: float = 0.1
    """Between people, of the phase in radians."""


# Angles are in degrees; offsets (_x outwards, _y up, _z forwards) in centimeters. The means and slopes of
# the sagittal angles and of the trunk are regressions on Schreiber and Moissenet's and CMU's motion capture.
# fmt: off
CURVES = {
    "thigh": Curve((8.5, 20, -7.8, -4.2, 0.3, 1.2, 1.2), (2.2, 0.9, 0.8, 0.5),
                   (3.5, 7, 0.3, -0.9, 3.2, 0, 0.6), 0.45, 0.3, 0.07, 0.03),
    "knee": Curve((26, -5, -17.2, -10.5, 12.5, 3, 3.6), (3.2, 2.1, 1.5, 1.0),
                  (6, 1.4, -2.5, -2.4, 5.4, -1.9, 1), 0.45, 0.3, 0.06, 0.05),
    "arm": Curve((-6, -11.5, 2.9, -0.3, -0.6, 0, 0.3), (3.6, 1.3, 0.6, 0.3),
                 (1.5, -10, 1, 0, -0.6, -0.2, 0.4), 0.6, 0.55, 0.33, 0.16),
    "elbow": Curve((27, -11.5, -0.5, 1.4, -0.9, -0.4, -0.4), (6.5, 1.6, 1.3, 0.6),
                   (4, -11, -1.5, 1.5), 0.55, 0.5, 0.36, 0.2),
    "thigh_abduction": Curve((-2.5, 0, -1.4), (1.3, 0.5, 0.4, 0.2), (0, 0, 1.5), 0.35),
    "shin_abduction": Curve((-2, 0, -1.4), (2.0, 1.0, 0.8, 0.4), (0, 0, 1.5), 0.3),
    "leg_rotation": Curve((-2,), (6, 2, 1, 0), (), 0.25, 0.45),
    "arm_abduction": Curve((8,), (2.3, 0.8, 0.3, 0.1), (1,), 0.45, 0.5),
    "forearm_abduction": Curve((3,), (3.8, 2, 0.8, 0.2), (), 0.45, 0.45),
    "arm_rotation": Curve((12,), (13, 3, 1, 0), (), 0.4, 0.45),
    "head_pitch": Curve((4,), (5, 0.3, 0.7, 0.1), (-3,), 0.95),
    "head_roll": Curve((0, 0, 0.5), (3.5, 0.7, 0.1, 0.1), (), 0.7, 1.0),
    "head_yaw": Curve((0,), (3, 0.8, 0.1, 0.1), (), 2.0, 1.0),
    "head_x": Curve((0,), (0.6, 0.4, 0.1, 0.05), (), 0.6, 1.0),
    "head_y": Curve((0,), (0.4, 0.1, 0.15, 0.05), (), 0.6),
    "head_z": Curve((3.5,), (1.5, 0.2, 0.3, 0.05), (), 0.55),
    "shoulder_x": Curve((0, 0, 0.3), (0.5, 0.55, 0.1, 0.05), (0, 0.3, -0.8), 0.55, 1.0),
    "shoulder_y": Curve((0, -0.55, -0.28), (0.5, 0.33, 0.1, 0.05), (0, -0.1, -0.15), 0.5, 0.6),
    "shoulder_z": Curve((0, -1.1, 0.6, 0.2, -0.55), (1.0, 0.5, 0.25, 0.1),
                        (0, -0.5, 0, -0.1, -0.5), 0.6, 0.5),
    "hip_x": Curve((0,), (0.4, 0.15, 0.1, 0.05), (), 0.5),
    "hip_y": Curve((0, -0.15, 0.5, 0, 0, -0.2, 0.2), (0.35, 0.25, 0.1, 0.08), (0, 0, 0.4), 0.7),
    "hip_z": Curve((0, 1.1, 0.2), (0.7, 0.4, 0.15, 0.1), (0, 0.4), 0.7),
    "lean": Curve((0.5,), (2.0, 0, 0, 0), (1.5,), 0.5),
    "sway": Curve((0, 0.1, 2.1), (0, 0.45, 0.1, 0.1), (0, 0.3, -2.2), 0.6),
    "bounce": Curve((0, 0, 0, -1.5), (0, 0.2, 0.25, 0.05), (0, 0, 0, -1.0, -0.6), 0.5, 1.0, 0.18),
    "log_cadence": Curve((-0.09,), (0.045, 0, 0, 0), (0.5,), 0.3, 0),
    # Idiosyncrasies that no angle describes.
    **{
        f"{joint}_{axis}": Curve((0,), (mean_std, std, 0.6 * std, 0.3 * std), (), 0.6, 0.5)
        for joint, std in (("elbow", 0.4), ("wrist", 0.6), ("knee", 0.35), ("ankle", 0.5))
        for axis, mean_std in (("x", 0.45), ("y", 0.3), ("z", 0.45))
    },
}
# fmt: on
CURVE_INDEX = {name: index for index, name in enumerate(CURVES)}


class Modifier(NamedTuple):
    """A condition that shifts curves' means by `offsets` and multiplies their amplitudes by `gains`."""

    probability: float
    is_bilateral: bool
    offsets: dict[str, float]
    gains: dict[str, float]
    log_speed: float = 0.0


# fmt: off
# Of a person. Each applies with a severity between 0.3 and 1.3.
_CONDITIONS = (
    Modifier(0.08, True, {"lean": 6, "head_z": 3, "head_y": -2, "knee": 3, "thigh": 3, "thigh_abduction": 1.5,
                          "elbow": 6, "log_cadence": 0.1}, {"arm": 0.7, "knee": 0.88}, -0.35),  # old age
    Modifier(0.02, False, {"thigh_abduction": 2, "knee": -6, "shoulder_y": -1.5},
             {"knee": 0.55, "thigh": 0.8, "sway": 1.6}, -0.25),  # a limp
    Modifier(0.01, False, {"elbow": 45, "arm_rotation": 25, "knee": -8, "shin_abduction": 4},
             {"arm": 0.2, "elbow": 0.2, "knee": 0.5}, -0.45),  # hemiparesis
)
# Of a walk.
_ACTIVITIES = (
    Modifier(0.07, False, {"arm": 2, "arm_abduction": 3, "elbow": -12, "shoulder_y": -0.5},
             {"arm": 0.4, "elbow": 0.25}),  # a bag in one hand
    Modifier(0.05, False, {"arm": 8, "arm_rotation": 20, "elbow": 95, "shoulder_y": 1},
             {"arm": 0.1, "elbow": 0.05}),  # a hand on a strap
    Modifier(0.06, False, {"arm": 35, "arm_abduction": 10, "arm_rotation": 15, "elbow": 118, "head_pitch": 5},
             {"arm": 0.05, "elbow": 0.03}, -0.08),  # a phone at the ear
    Modifier(0.07, True, {"arm": 9, "arm_rotation": 22, "elbow": 62, "head_pitch": 22, "head_z": 4,
                          "head_y": -1.8}, {"arm": 0.07, "elbow": 0.04}, -0.15),  # typing
    Modifier(0.03, False, {"arm": 6, "arm_rotation": 15, "elbow": 62, "head_pitch": 16, "head_z": 2},
             {"arm": 0.1, "elbow": 0.1}, -0.05),  # an object held in front
    Modifier(0.04, True, {"arm": -10, "arm_abduction": 7, "arm_rotation": 35, "elbow": 25},
             {"arm": 0.2, "elbow": 0.1}),  # hands in pockets
    Modifier(0.04, True, {"lean": 2.5, "head_z": 1, "shoulder_z": -0.7}, {"shoulder_z": 0.7}),  # a backpack
)
# fmt: on


@dataclass(frozen=True)
class Walkers:
    """One row for each walk, ordered by site, then person."""

    dimensions: dict[str, Array]
    """Each of shape (rows, 1, 1)."""
    terms: Array
    """Of `CURVES`, with shape (rows, 2 sides, curves, TERM_COUNT)."""
    clothing: Array
    """In [0, 1], of shape (rows,): 0 is the person's usual outfit, and 1 a bulky coat."""


class _People(NamedTuple):
    """One row for each person."""

    dimensions: Array
    deviations: Array
    log_speed: Array
    pace_slope: Array
    left_probability: Array
    """Of carrying something in the left hand and not the right."""


class _CurveTable:
    """`CURVES` as arrays."""

    def __init__(self, sampler: Sampler) -> None:
        def pad_terms(rows: list[tuple[float, ...]]) -> Array:
            return sampler.to_array([[*row, *[0] * (TERM_COUNT - len(row))] for row in rows])

        curves = list(CURVES.values())
        self.sampler = sampler
        self.terms = pad_terms([curve.terms for curve in curves])
        self.pace_slope = pad_terms([curve.pace_slope for curve in curves])
        # Two more columns hold the log gain and the lag.
        self.std = sampler.to_array(
            [[*np.repeat(curve.person_std, 2)[1:], curve.gain_std, curve.lag_std] for curve in curves]
        )
        self.walk_ratio = sampler.to_array([[curve.walk_ratio] for curve in curves])
        self.side_ratio = sampler.to_array([[curve.side_ratio] for curve in curves])
        self.is_harmonic = sampler.to_array([0] + [1] * (TERM_COUNT - 1))
        self.derivative = sampler.to_array(np.zeros((TERM_COUNT, TERM_COUNT)))
        for harmonic in range(1, HARMONIC_COUNT + 1):
            self.derivative[2 * harmonic - 1, 2 * harmonic] = -harmonic
            self.derivative[2 * harmonic, 2 * harmonic - 1] = harmonic

    def draw_deviations(self, count: int) -> Array:
        """Draw (count, 2, curves, TERM_COUNT + 2) with the spread between people."""
        common, sided = (self.sampler.draw_normal(count, sides, *self.std.shape) for sides in (1, 2))
        return self.std * (common + self.side_ratio * sided)

    def draw_site_factors(self, log_std: float, site_count: int, row_count: int) -> Array:
        """Draw a factor on each curve's spread. Every variance is an estimate, so each site gets its own."""
        factors = self.sampler.xp.exp(log_std * self.sampler.draw_normal(site_count, 1, len(CURVES), 1))
        return self.sampler.repeat_rows(factors, row_count)

    def draw_modifiers(
        self, modifiers: tuple[Modifier, ...], strength: Array, left_probability: Array | float
    ) -> tuple[Array, Array]:
        """Apply at most one modifier to each row of `strength`; return the deviations and log speeds."""
        sampler, count = self.sampler, len(strength)
        effects = np.zeros((len(modifiers), *self.std.shape))
        for effect, modifier in zip(effects, modifiers, strict=True):
            for name, offset in modifier.offsets.items():
                effect[CURVE_INDEX[name], 0] = offset
            for name, gain in modifier.gains.items():
                effect[CURVE_INDEX[name], TERM_COUNT] = np.log(gain)
        chosen = sampler.draw_one_hot([*(modifier.probability for modifier in modifiers), 1], count)[:, :-1]
        is_left = sampler.draw_bernoulli(left_probability, count, 1)
        is_bilateral = chosen @ sampler.to_array([[modifier.is_bilateral] for modifier in modifiers])
        sides = sampler.xp.maximum(sampler.xp.concatenate([is_left, 1 - is_left], axis=1), is_bilateral)
        chosen = chosen * strength[:, None]
        deviations = (chosen @ sampler.to_array(effects.reshape(len(modifiers), -1))).reshape(
            count, 1, *self.std.shape
        )
        deviations = deviations * (1 + 0.15 * sampler.draw_normal(count, 2, len(CURVES), 1))
        log_speeds = chosen @ sampler.to_array([modifier.log_speed for modifier in modifiers])
        return deviations * sides[:, :, None, None], log_speeds


def draw_walkers(
    sampler: Sampler, site_count: int, people_per_site: int, walks_per_person: int, variability: Array
) -> Walkers:
    """Draw the people of each site, then their state on each walk.

    `variability` has shape (site_count,). At 0, people keep their pace and clothes; at 1, they often do not.
    """
    table, person_count = _CurveTable(sampler), site_count * people_per_site
    row_count = person_count * walks_per_person
    variability = sampler.repeat_rows(variability, row_count)
    people = _draw_people(table, site_count, person_count)
    terms = _draw_walk_terms(table, people, site_count, variability)
    dimensions = sampler.repeat_rows(people.dimensions, row_count)
    clothing = sampler.draw_bernoulli(0.5 * variability, row_count) * sampler.draw_uniform(0.3, 1, row_count)
    return Walkers(
        {name: dimensions[:, index, None, None] for index, name in enumerate(_DIMENSIONS)}, terms, clothing
    )


def _draw_people(table: _CurveTable, site_count: int, person_count: int) -> _People:
    sampler = table.sampler
    cholesky = sampler.to_array([[*row, *[0] * (len(_DIMENSIONS) - len(row))] for row in _DIMENSION_CHOLESKY])
    means, sex_shifts = sampler.to_array(list(_DIMENSIONS.values())).T
    male_fraction = sampler.repeat_rows(sampler.draw_uniform(0.1, 1, site_count, 1), person_count)
    sex = 2 * sampler.draw_bernoulli(male_fraction, person_count, 1) - 1
    latents = sampler.draw_normal(person_count, len(_DIMENSIONS))
    latents = latents + sampler.repeat_rows(
        0.6 * sampler.draw_normal(site_count, len(_DIMENSIONS)), person_count
    )
    # The survey measured surface landmarks, whose proportions vary more than those of joint centers.
    shrinkage = sampler.to_array([1, 0.75, 0.85, 0.8, 1.1, 0.9, 1, 1, 0.8, 1, 1]) / 1000
    log_dimensions = latents @ cholesky.T * shrinkage + sex * sex_shifts
    # Pose estimators pull every skeleton towards the average one, and so hide much of its proportions.
    fidelity = sampler.repeat_rows(sampler.draw_uniform(*_PROPORTION_FIDELITY, site_count, 1), person_count)
    log_dimensions[:, 1:] *= fidelity + (1 - fidelity) * sampler.to_array(
        [0, 0, 0, 0.6, 0.6, 0, 0, 0.1, 0.3, 1]
    )

    deviations = table.draw_deviations(person_count) * table.draw_site_factors(0.2, site_count, person_count)
    deviations = deviations + sampler.repeat_rows(0.7 * table.draw_deviations(site_count), person_count)
    for name, per_girth, per_sex in (("arm_abduction", 14, 1), ("thigh_abduction", 3, 0.5)):
        shift = per_girth * log_dimensions[:, -1:] + per_sex * sex
        deviations[:, :, CURVE_INDEX[name], 0] += shift
    has_conditions = sampler.repeat_rows(sampler.draw_bernoulli(0.4, site_count), person_count)
    conditions, log_speed = table.draw_modifiers(
        _CONDITIONS, has_conditions * sampler.draw_uniform(0.3, 1.3, person_count), 0.5
    )
    log_speed = log_speed + 0.09 * sampler.draw_normal(person_count)
    log_speed = log_speed + sampler.repeat_rows(0.1 * sampler.draw_normal(site_count), person_count)
    pace_slope = table.pace_slope * (1 + 0.17 * sampler.draw_normal(person_count, 1, len(CURVES), 1))
    left_probability = 0.15 + 0.7 * sampler.draw_bernoulli(0.25, person_count, 1)
    dimensions = means * sampler.xp.exp(log_dimensions)
    return _People(dimensions, deviations + conditions, log_speed, pace_slope, left_probability)


def _draw_walk_terms(table: _CurveTable, people: _People, site_count: int, variability: Array) -> Array:
    """Return `Walkers.terms`, with a row for each entry of `variability`."""
    sampler, xp, row_count = table.sampler, table.sampler.xp, len(variability)
    # Below a variability of 0.1, walks become more alike than in a laboratory.
    naturalness = xp.clip(10 * variability, 0, 1)
    is_busy = sampler.draw_bernoulli(naturalness * (0.3 + 1.2 * variability), row_count)
    activities, activity_log_speed = table.draw_modifiers(
        _ACTIVITIES, is_busy, sampler.repeat_rows(people.left_probability, row_count)
    )
    changes_pace = sampler.draw_bernoulli(0.5 * variability, row_count)
    pace_change = 0.045 * sampler.draw_normal(row_count) + activity_log_speed
    pace_change = pace_change + changes_pace * (0.27 * sampler.draw_normal(row_count) - 0.07)
    log_speed = xp.clip(sampler.repeat_rows(people.log_speed, row_count) + pace_change, -0.85, 0.5)
    # A change of pace also changes the gait in ways that the slopes do not predict.
    walk_scale = xp.exp(0.2 * sampler.draw_normal(row_count)) * (0.9 + 1.2 * xp.abs(pace_change))
    site_scale = sampler.repeat_rows(sampler.draw_uniform(*_WALK_SCALES, site_count), row_count)
    walk_scale = walk_scale * site_scale ** (variability**0.3) * (0.6 + 0.4 * naturalness)
    walk_scale = (
        walk_scale[:, None, None, None]
        * table.walk_ratio
        * table.draw_site_factors(0.25, site_count, row_count)
    )
    deviations = sampler.repeat_rows(people.deviations, row_count) + activities
    deviations = deviations + walk_scale * table.draw_deviations(row_count)

    terms = table.terms + sampler.repeat_rows(people.pace_slope, row_count) * log_speed[:, None, None, None]
    terms = terms + deviations[..., :TERM_COUNT]
    terms = terms + deviations[..., -1:] * (terms @ table.derivative)
    return terms * xp.exp(deviations[..., -2:-1] * table.is_harmonic)
