"""Training the default decision model on simulated galleries, and fine-tuning it to one embedder.

`simulation` and the modules that it imports do not load PyTorch, so that worker processes start quickly.
"""
