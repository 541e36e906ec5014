"""The frozen values that cross between layers."""
