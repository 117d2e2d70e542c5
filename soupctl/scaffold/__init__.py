"""`init`: a new workspace, from a template or from a file of rows."""
