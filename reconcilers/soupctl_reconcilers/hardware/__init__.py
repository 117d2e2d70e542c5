"""This machine: its platform, devices, memory and energy. It imports no torch."""
