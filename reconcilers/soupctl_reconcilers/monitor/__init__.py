"""kind: Monitor"""
