"""Language models: loading, tokens, packing and generation. The home of torch."""
