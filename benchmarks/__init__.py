"""Measurements. `docs/figures.md` has the results and how to repeat them."""
