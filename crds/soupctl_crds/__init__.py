"""The manifest schemas, one module per kind, with identity and diagnostics. Nothing here does I/O."""
