"""`eqlayers study=speed`: our layers beside plain torch and the installed peers."""

from .study import run_study

__all__ = ["run_study"]
