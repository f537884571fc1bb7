"""Frozen descriptions of what a network holds, without torch."""
