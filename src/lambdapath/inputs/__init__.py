"""Arguments, arrays and tables in; checked values out."""
