"""kind: Environment"""
