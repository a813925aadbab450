"""Fitting a program into less memory than it would like, at the least cost in time."""
