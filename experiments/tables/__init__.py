"""A user's own table: the CSV file, the YAML file that describes it, and the symmetry that it declares."""
