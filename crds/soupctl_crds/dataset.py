"""kind: Dataset"""

from soupctl_crds.fields import OneOrMore, Place, Schema, content, meaning, policy
from soupctl_crds.manifest import ResourceSpec


class Columns(Schema):
    prompt: str = content("The column with the user's turn.")
    completion: str = content("The column with the answer.")


class DatasetSpec(ResourceSpec):
    """Rows to train on or to score, identified by their content whatever the file format."""

    kind = "Dataset"

    source: OneOrMore[Place] = content("A file, a glob, or a list of them.", min_length=1)
    columns: Columns | None = content("Only where the layout is not recognised.", None)
    system: str | None = content("A system prompt for every row.", None)
    holdout: float = meaning("The share of rows kept back for gates.", 0, ge=0, lt=1)
    license: str | None = policy("The licence of the data.", None)
