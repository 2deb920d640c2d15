"""Standard errors, tests and other questions about an estimate."""
