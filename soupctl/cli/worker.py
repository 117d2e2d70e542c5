def worker(store: str, order: str) -> int:
    """Carry out one order from the store, as a remote job does."""
    from soupctl.executors.remote.worker import carry_out

    return carry_out(store, order)
