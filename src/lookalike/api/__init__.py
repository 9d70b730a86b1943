"""What users call. The command line is a thin shell over these functions."""
