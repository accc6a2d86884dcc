"""References to secret values. A spec never holds the value itself."""

from __future__ import annotations

from typing import ClassVar, Literal, Self

from pydantic import Field, ValidationInfo, model_validator

from airflow_kuberay.spec.base import Spec, is_pending, require, suggestion
from airflow_kuberay.spec.values import Text, Word, matching, object_name

_CONNECTION_FIELDS = ("password", "login", "host", "port", "schema", "uri", "extra")


class Secret(Spec):
    """A value for `Cluster(env=)`: `key` of the Kubernetes Secret `name`, or one that Airflow keeps."""

    _positional: ClassVar[str] = "name"

    name: Text = Field(kw_only=False)
    key: Word | None = None
    source: Literal["kubernetes", "connection", "variable"] = "kubernetes"

    @classmethod
    def from_connection(cls, conn_id: str, field: str = "password") -> Self:
        """A field of an Airflow connection: password, login, host, port, schema, uri, extra or extra.NAME."""
        return cls(conn_id, key=field, source="connection")

    @classmethod
    def from_variable(cls, key: str) -> Self:
        """An Airflow variable."""
        return cls(key, source="variable")

    @model_validator(mode="after")
    def _check_reference(self, info: ValidationInfo) -> Self:
        if self.source == "kubernetes":
            if self.key is None:
                raise ValueError(f"key is missing. Say which entry to use, as in Secret({self.name!r}, key='token')")
            require("name", self.name, object_name, info)
            require("key", self.key, matching(r"[-._a-zA-Z0-9]+", "letters, digits, '-', '_' and '.'"), info)
        elif self.source == "connection" and not is_pending(self.key, info):
            field = str(self.key)
            if field not in _CONNECTION_FIELDS and not field.startswith("extra."):
                raise ValueError(f"a connection has no field {field!r}. {suggestion(field, _CONNECTION_FIELDS)}")
        return self
