"""The `Gallery` methods that read and replace the background model."""

import time

from gaitsdk.background import BackgroundModel
from gaitsdk.errors import EmbedderMismatch, InvalidArgument, ReadOnlyGallery
from gaitsdk.gallery.base import GalleryBase
from gaitsdk.state import mutations
from gaitsdk.state.attachments import AttachmentKind
from gaitsdk.state.records import ChangeSet


class BackgroundMethods(GalleryBase):
    @property
    def background(self) -> BackgroundModel | None:
        """The background model in use: the one that the gallery was given, or else its embedder's."""
        return self._manager.read_latest(lambda: self._engine.background)

    def set_background(self, background: BackgroundModel | None) -> None:
        """Store a background model in place of the previous one, for every process that shares the gallery.

        Args:
            background: The model, or None to return to the embedder's, if that has one.

        Raises:
            EmbedderMismatch: The model was fitted for another embedder or dimension.
            ReadOnlyGallery: The gallery cannot be changed.
        """

        def plan() -> tuple[ChangeSet, None]:
            check_background(
                background, self.embedder_name, self._get_expected_dimension(use_background=False)
            )
            change, previous = ChangeSet(), self._state.attachments.find("kind", AttachmentKind.BACKGROUND)
            data = background.to_bytes() if background else None
            if [attachment.header for attachment in previous] != [data]:
                change.removed_attachments = [attachment.id for attachment in previous]
                if data:
                    mutations.append_attachment(
                        self._state, change, AttachmentKind.BACKGROUND, time.time(), header=data
                    )
            return change, None

        self._manager.write(plan)

    def _adopt_background(self, background: BackgroundModel) -> None:
        """Use the argument of `Gallery`, and store it if the gallery can be changed."""
        if background == self._manager.read(self._engine.get_stored_background):
            return
        try:
            self.set_background(background)
        except ReadOnlyGallery:
            self._engine.fixed_background = background
            self._engine.refit()


def check_background(background: object, embedder_name: str | None, dimension: int | None) -> None:
    if background is None:
        return
    if not isinstance(background, BackgroundModel):
        raise InvalidArgument(
            f"background must be a BackgroundModel, not {background!r}. Use BackgroundModel.load(path)."
        )
    for label, fitted, expected in (
        ("the embedder", background.embedder, embedder_name),
        ("dimension", background.dimension, dimension),
    ):
        if fitted and expected and fitted != expected:
            raise EmbedderMismatch(
                f"The background model was fitted for {label} {fitted!r}, but the gallery uses {expected!r}. "
                "Fit one to embeddings from the gallery's embedder."
            )
