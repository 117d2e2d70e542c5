"""`schema`: JSON Schemas and Kubernetes CRDs, generated from the models."""
