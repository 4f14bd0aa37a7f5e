"""Packing pods onto nodes, to see how many GPUs a placement policy strands."""
