"""What users ask for, a module for each. The command line and the Python API call these."""
