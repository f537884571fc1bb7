"""Layers: thin holders of parameters, over the pure functions."""
