"""The Spark engine. Only this package imports pyspark, and it uses no RDD."""
