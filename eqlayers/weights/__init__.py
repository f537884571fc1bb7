"""What holds for stored weights: the two storages, their projection, and checkpoint records."""
