"""The frozen fit, its tables, its storage and its report."""
