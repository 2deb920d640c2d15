"""Families, links and losses; from a formula to blocks of the design matrix."""
