"""The one place that splits users' lists into rows; `reader.read_table` is the way in."""
