"""The formats that an adapter is saved in. None of them needs torch."""
