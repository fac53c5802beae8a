"""Fitting the bundled embedder to one site."""

from gaitsdk_train.adaptation.adapting import AdaptationResult, adapt_embedder

__all__ = ["AdaptationResult", "adapt_embedder"]
