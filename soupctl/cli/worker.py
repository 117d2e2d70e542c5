def worker(store: str, order: str) -> int:
    """What a Job's pod runs."""
    from soupctl.executors.remote.worker import carry_out

    return carry_out(store, order)
