"""Reads tables of labels: CSV files, Parquet files and data frames."""
