"""The whole simulation: people, their motion, cameras and a pose estimator for each site."""

from typing import NamedTuple

from gaitsdk.walkers.camera import project_to_camera
from gaitsdk.walkers.estimator import PoseEstimator, SiteEstimators
from gaitsdk.walkers.motion import compute_motion
from gaitsdk.walkers.population import draw_walkers
from gaitsdk.walkers.sampling import Array, Sampler

# For each walk, at a variability of 1.
_TURN_PROBABILITY, _STOP_PROBABILITY = 0.2, 0.08


class SiteLayout(NamedTuple):
    """The counts by which rows are ordered: sites, then people, then walks."""

    site_count: int
    people_per_site: int
    walks_per_person: int

    @property
    def row_count(self) -> int:
        return self.site_count * self.people_per_site * self.walks_per_person


def simulate_sites(
    sampler: Sampler,
    layout: SiteLayout,
    *,
    times: Array,
    fps: float,
    views: Array,
    estimator: PoseEstimator,
    variability: tuple[float, float],
) -> Array:
    """Simulate the keypoints of walks, with shape (layout.row_count, frames, 17, 3).

    Args:
        sampler: The source of random arrays, which decides the array library and the device.
        layout: The numbers of sites, people and walks.
        times: Shape (rows, frames), in seconds and about 1 / `fps` apart.
        fps: The nominal frame rate.
        views: Shape (rows,), in radians from the front.
        estimator: The distribution of the sites' pose estimators.
        variability: The range, within [0, 1], from which each site draws how much its people's walks differ.
    """
    site_variability = sampler.draw_uniform(*variability, layout.site_count)
    walkers = draw_walkers(sampler, *layout, site_variability)
    walk_variability = sampler.repeat_rows(site_variability, layout.row_count)[:, None]
    motion = compute_motion(sampler, walkers, times, fps, _STOP_PROBABILITY * walk_variability)
    person_count = layout.site_count * layout.people_per_site
    estimators = SiteEstimators(sampler, estimator, layout.site_count, person_count, walkers.clothing)
    motion = motion._replace(joints=estimators.displace_joints(motion.joints))
    turn_probability = _TURN_PROBABILITY * walk_variability
    projection = project_to_camera(sampler, motion, fps, views, layout.site_count, turn_probability)
    return estimators.estimate_keypoints(projection, fps)
