"""`Gallery`, and what joins its state, its decisions and its store."""

from gaitsdk.gallery.facade import Gallery

__all__ = ["Gallery"]
