"""kind: Release"""
