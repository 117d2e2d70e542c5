"""kind: Gate"""
