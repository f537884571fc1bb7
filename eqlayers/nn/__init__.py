"""Layers and models, thin over the basis."""
