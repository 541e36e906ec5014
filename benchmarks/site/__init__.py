"""The project that is measured: `startproject`'s middleware, token authentication and one model."""
