"""Every error that gaitsdk raises on purpose."""

from collections.abc import Callable


class GaitError(Exception):
    """Base of all gaitsdk errors.

    Args:
        cause: What went wrong, in whole sentences.
        parameter: The name of the argument that fixes it, if one does.
        value: The value that `parameter` needs, if only one will do.
        remedy: A sentence that follows `cause`, with `{}` in place of the parameter.
    """

    def __init__(
        self, cause: str = "", *, parameter: str | None = None, value: object = None, remedy: str = "Pass {}."
    ) -> None:
        self.cause, self.parameter, self.value, self.remedy = cause, parameter, value, remedy
        super().__init__(self.format_message(_format_argument))

    def format_message(self, format_parameter: Callable[[str, object], str | None]) -> str:
        """Return the message in an interface's own terms.

        Args:
            format_parameter: Spells a parameter and its value, or returns None if the interface lacks it.
        """
        spelling = format_parameter(self.parameter, self.value) if self.parameter else None
        return f"{self.cause} {self.remedy.replace('{}', spelling)}" if spelling else self.cause

    def with_prefix(self, prefix: str, error_type: "type[GaitError] | None" = None) -> "GaitError":
        """Return a copy, of `error_type` if given, whose message starts with `prefix`."""
        return (error_type or type(self))(
            prefix + self.cause, parameter=self.parameter, value=self.value, remedy=self.remedy
        )


class InvalidArgument(GaitError, ValueError):
    """An argument has a value that cannot be used."""


class InvalidEmbedding(InvalidArgument):
    """An embedding has the wrong shape, is not finite, or is zero."""


class InvalidName(InvalidArgument):
    """A person's name is empty or is not text."""


class NotFound(GaitError, LookupError):
    """The gallery has no such person or sample."""


class ModelError(GaitError):
    """An ONNX file is missing, damaged, or made for something else."""


class PoseFileError(GaitError):
    """A pose file is missing, damaged or ambiguous."""


class UnusableWalk(GaitError):
    """A walk cannot give a trustworthy embedding."""


class EmbeddingFileError(GaitError):
    """A file of labelled embeddings is missing, damaged or inconsistent."""


class DataSetError(GaitError):
    """A data set cannot be read, or cannot be split as asked."""


class Conflict(GaitError):
    """A change would overwrite or mix something, and was not asked to."""


class GalleryClosed(GaitError):
    """The gallery was used after `close`."""


class EmbedderMismatch(ModelError):
    """The gallery was filled by another embedder, so the embeddings cannot be compared."""


class StoreError(GaitError):
    """A gallery's file or database is missing, damaged, full, or not a gallery."""


class ReadOnlyGallery(StoreError):
    """The gallery can be read, but not changed."""


class StoreUnavailable(StoreError):
    """The file stayed locked, or the server did not answer, for too long. Trying again may work."""


class UncertainWrite(StoreUnavailable):
    """The server was lost during a commit, which may have succeeded. Repeating the call is safe."""


class GalleryNotFound(StoreError):
    """There is no gallery there, and none was to be created."""


def _format_argument(parameter: str, value: object) -> str:
    return f"{parameter}=" if value is None else f"{parameter}={value!r}"
