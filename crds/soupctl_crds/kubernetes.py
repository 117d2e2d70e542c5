"""`Workspace.spec.executor.kubernetes`. Where Kubernetes has a field, the name is the same."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, model_validator

from soupctl_crds.fields import FieldError, Name, OneOrMore, Schema, provenance

_QUANTITY = r"(\d+\.?\d*|\.\d+)([KMGTPE]i|[mkMGTPE]|[eE]\d{1,2})?"


def _quantity(text: str) -> str:
    if re.fullmatch(_QUANTITY, text, re.ASCII):
        return text
    raise FieldError(f"`{text}` is not a quantity", "write it as `1`, `500m` or `16Gi`")


def _object_name(text: str) -> str:
    if re.fullmatch(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", text):
        return text
    raise FieldError("this is not the name of a Kubernetes object", "give the name alone")


def _image(text: str) -> str:
    if re.fullmatch(r"\w[\w./:@-]*", text, re.ASCII) and "://" not in text:
        return text
    raise FieldError(f"`{text}` is not an image", "write it as `HOST/PATH@sha256:DIGEST`")


def _not_ours(metadata: dict[str, str]) -> dict[str, str]:
    for key in metadata:
        if key.startswith("soupctl.dev/") or key == "app.kubernetes.io/managed-by":
            raise FieldError(f"soupctl sets `{key}` itself", "remove it", key)
    return metadata


Image = Annotated[str, AfterValidator(_image)]
Metadata = Annotated[dict[str, str], AfterValidator(_not_ours)]
Quantity = Annotated[str, AfterValidator(_quantity)]
ObjectName = Annotated[str, AfterValidator(_object_name)]


class Resources(Schema):
    requests: dict[str, Quantity] = provenance("As in `{cpu: 4, memory: 16Gi}`.", dict)
    limits: dict[str, Quantity] = provenance("As in `{nvidia.com/gpu: 1}`.", dict)


class Toleration(Schema):
    key: str | None = provenance("The taint's key. Omitted: any.", None)
    operator: Literal["Equal", "Exists"] = provenance("How to match the taint's value.", "Equal")
    value: str | None = provenance("The value, for `Equal`.", None)
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = provenance(
        "The taint's effect. Omitted: any.", None
    )
    toleration_seconds: int | None = provenance("How long to bear a `NoExecute`.", None, ge=0)

    @model_validator(mode="after")
    def _can_match(self) -> Self:
        if self.operator == "Exists" and self.value:
            raise FieldError("`Exists` matches any value", "remove `value`", "value")
        if self.operator == "Equal" and not self.key:
            raise FieldError("this toleration has no `key`", "add one, or `operator: Exists`")
        return self


class Kubernetes(Schema):
    namespace: Name = provenance("Where the Jobs run, in kubectl's current context.")
    image: Image = provenance(
        "It has this version of soupctl with its training stack, and a numeric non-root user."
    )
    service_account_name: ObjectName = provenance("Of the pods. It needs no rights.", "default")
    resources: Resources = provenance(
        "For each process: a Job asks for these times `execution.processes`.", Resources
    )
    node_selector: dict[str, str] = provenance("Labels that the node must have.", dict)
    tolerations: tuple[Toleration, ...] = provenance("Taints that the node may have.", ())
    runtime_class_name: ObjectName | None = provenance("Of the pods, as in `nvidia`.", None)
    priority_class_name: ObjectName | None = provenance("Of the pods.", None)
    scheduler_name: ObjectName | None = provenance("Of the pods. Omitted: the default one.", None)
    labels: Metadata = provenance("Of each Job and its pods, such as a queue's name.", dict)
    annotations: Metadata = provenance("Of each Job and its pods.", dict)
    secrets: OneOrMore[ObjectName] = provenance(
        "Secrets whose keys become the worker's variables, such as the store's `AWS_*`.", ()
    )
    image_pull_secrets: OneOrMore[ObjectName] = provenance("Secrets for the image's registry.", ())
    start_timeout_seconds: int = provenance(
        "How long a Job may wait for a node and its image, while none of the run's is running.",
        1200,
        ge=1,
    )
