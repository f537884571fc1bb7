"""Atoms: their files, their neighbours, and the calculator. Only this package imports ASE."""

from importlib.util import find_spec

from ..errors import InputError

if find_spec("ase") is None:
    raise InputError("Molecules need ASE. In the clone of eqlayers, run: pip install '.[molecules]'")
