"""kind: Model"""
