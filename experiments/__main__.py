"""`python -m eqlayers.experiments`, for launchers such as torchrun that take a module."""

from .cli import main

if __name__ == "__main__":
    main()
