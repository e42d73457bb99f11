"""A plan as C that needs no Python. `sources/` has the runtime, which reads the tables that are printed."""
