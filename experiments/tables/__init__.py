"""A user's own table: its file, the YAML file that describes it, and the symmetry that it declares."""
