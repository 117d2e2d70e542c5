from ruamel.yaml import YAML


def documents(text):
    """As an editor reads them, with numbers as numbers."""
    return list(YAML(typ="safe").load_all(text))


def specs(text):
    return {document["kind"]: document["spec"] for document in documents(text)}
