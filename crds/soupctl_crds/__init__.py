"""The manifest schemas, one module per kind, with identity and diagnostics. No I/O."""
