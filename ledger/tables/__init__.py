"""Files and DataFrames to exact tables. The entry points are `training_table` and `inference_table`."""
