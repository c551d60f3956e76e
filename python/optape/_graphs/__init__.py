"""Traces PyTorch code into the graphs that the oracle evaluates, and runs such graphs again."""
