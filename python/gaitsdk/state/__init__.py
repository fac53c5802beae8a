"""What a gallery holds in memory, and the changes to it. Nothing here does I/O or runs a model."""
