"""Policies played against environments, many runs at a time."""
