"""The loop: load the config and the state, plan, apply, record. It knows no kind by name."""
