"""Binding an open gallery to the pose model that fills it."""

from dataclasses import replace

from gaitsdk.gallery.facade import Gallery
from gaitsdk.state.settings import Settings, check_same_pose_model


def bind_pose_model(gallery: Gallery, name: str, *, remember: bool) -> None:
    """Raise `EmbedderMismatch` if the gallery has another pose model. If `remember`, record this one."""
    manager = gallery._manager

    def merge_settings(settings: Settings, _dimension: int | None = None) -> Settings:
        check_same_pose_model(settings.pose_model, name)
        return replace(settings, pose_model=name)

    if merge_settings(manager.settings) != manager.settings and remember:
        with manager.get_locks()[0]:
            if store := getattr(manager, "store", None):
                store.update_settings(merge_settings)
            manager.settings = merge_settings(manager.settings)
