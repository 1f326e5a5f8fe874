"""Readers of users' own data, one for each form that it comes in."""
