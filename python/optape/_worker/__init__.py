"""The process in which PyTorch runs recorded calls."""
