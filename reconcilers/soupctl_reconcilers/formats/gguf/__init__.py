"""Adapters and whole models as llama.cpp reads them. None of this needs torch."""
