"""System checks of what a project declares. `docs/checks.md` lists them."""
