"""The sizes past which a job is refused. The manual's page on limits gives the reasons."""

MAX_COEFFICIENTS = 10_000
MAX_CENTERS = 100_000
MAX_SINGLE_ROW_LEVELS = 500  # A larger factor with a level for every row is an ID.
MAX_REPETITIONS = 100_000  # Of a study; every run's rows are gathered on the driver.
