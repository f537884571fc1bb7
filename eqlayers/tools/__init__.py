"""Functions of whole models: checking, reporting, freezing, and changing the storage."""
