"""The frozen values that cross between floors."""
