"""Storage to mount into pods."""

from __future__ import annotations

from typing import Any, Literal, Self

from pydantic import Field, ValidationInfo, model_validator

from airflow_kuberay.spec.base import Spec, require
from airflow_kuberay.spec.values import Flag, Size, Text, absolute_path, matching, object_name

_bucket_url = matching(
    r"gs://[a-z0-9][-a-z0-9_.]*(/[^,]*)?",
    "a URL such as 'gs://bucket/folder'. For other stores use Volume.csi(), or Volume.pvc() where, "
    "as with S3's driver, only claims work",
)
_relative_path = matching(r"(?!/)(?!(.*/)?\.\.(/|$)).*", "a relative path without '..'")


class Volume(Spec):
    """A value of `volumes={mount path: ...}`. Build it with one of the class methods."""

    kind: Literal["pvc", "bucket", "csi", "config_map", "secret", "scratch", "host_path"]
    source: Text = ""
    read_only: Flag = False
    sub_path: Text | None = None
    size: Size | None = None
    attributes: dict[Text, Text] = Field(default_factory=dict)

    @classmethod
    def pvc(cls, claim: str, *, read_only: bool | str = False, sub_path: str | None = None) -> Self:
        """An existing PersistentVolumeClaim."""
        return cls(kind="pvc", source=claim, read_only=read_only, sub_path=sub_path)

    @classmethod
    def bucket(cls, url: str, *, read_only: bool | str = False) -> Self:
        """A Cloud Storage bucket or a folder in it, through GKE's FUSE CSI driver."""
        return cls(kind="bucket", source=url, read_only=read_only)

    @classmethod
    def csi(cls, driver: str, attributes: dict[str, str], *, read_only: bool | str = False) -> Self:
        """An inline volume of any CSI driver."""
        return cls(kind="csi", source=driver, attributes=attributes, read_only=read_only)

    @classmethod
    def config_map(cls, name: str) -> Self:
        """A ConfigMap, a file for each entry."""
        return cls(kind="config_map", source=name, read_only=True)

    @classmethod
    def secret(cls, name: str) -> Self:
        """A Kubernetes Secret, a file for each entry."""
        return cls(kind="secret", source=name, read_only=True)

    @classmethod
    def scratch(cls, size: str | None = None) -> Self:
        """An empty folder on the node's disk, for the life of the pod."""
        return cls(kind="scratch", size=size)

    @classmethod
    def host_path(cls, path: str, *, read_only: bool | str = False) -> Self:
        """A folder of the node."""
        return cls(kind="host_path", source=path, read_only=read_only)

    @model_validator(mode="after")
    def _check_source(self, info: ValidationInfo) -> Self:
        if self.kind != "scratch":
            check = {"bucket": _bucket_url, "host_path": absolute_path}.get(self.kind, object_name)
            require(self.kind, self.source, check, info)
        if self.sub_path is not None:
            require("sub_path", self.sub_path, _relative_path, info)
        return self


def volume_source(volume: Volume) -> dict[str, Any]:
    """The volume as a pod lists it, less its name."""
    match volume.kind:
        case "pvc":
            return {"persistentVolumeClaim": {"claimName": volume.source}}
        case "bucket":
            bucket, _, folder = volume.source.removeprefix("gs://").rstrip("/").partition("/")
            options = "implicit-dirs" + (f",only-dir={folder}" if folder else "")
            return _csi("gcsfuse.csi.storage.gke.io", {"bucketName": bucket, "mountOptions": options}, volume)
        case "csi":
            return _csi(volume.source, volume.attributes, volume)
        case "config_map":
            return {"configMap": {"name": volume.source}}
        case "secret":
            return {"secret": {"secretName": volume.source}}
        case "scratch":
            return {"emptyDir": {"sizeLimit": volume.size} if volume.size else {}}
        case "host_path":
            return {"hostPath": {"path": volume.source}}


def _csi(driver: str, attributes: dict[str, str], volume: Volume) -> dict[str, Any]:
    return {"csi": {"driver": driver, "readOnly": volume.read_only, "volumeAttributes": attributes}}
