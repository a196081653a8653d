"""Arrays and tables in, checked data out. The one place that types a column."""
