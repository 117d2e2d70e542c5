"""kind: Server"""
