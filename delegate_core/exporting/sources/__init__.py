"""The files that are the same in every export."""
