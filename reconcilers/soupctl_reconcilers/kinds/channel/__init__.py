"""kind: Channel"""
