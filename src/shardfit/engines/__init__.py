"""Carry a request to the rows and the replies back. Engines know no statistics."""
