"""Networks made of several layers, which choose their own hidden fields."""
