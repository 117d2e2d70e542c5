"""kind: Adapter"""
