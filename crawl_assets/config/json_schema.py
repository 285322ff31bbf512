"""Generates the JSON Schema of site files, for completion and hints in editors."""

from typing import Any

from pydantic import Field
from pydantic.json_schema import GenerateJsonSchema

from crawl_assets.config.seeds import SeedEntry
from crawl_assets.config.settings import Settings
from crawl_assets.config.value_types import OneOrMore
from crawl_assets.config.variables import VARIABLE_REFERENCE


class _SiteFile(Settings):
    """The settings and rules of one crawl-assets site."""

    urls: OneOrMore[str | SeedEntry] = Field([], description=Settings.model_fields["urls"].description)


class _EditorSchemaGenerator(GenerateJsonSchema):
    def default_schema(self, schema: Any) -> dict[str, Any]:
        # Omit defaults: the models have parsed values, such as 3600 for 1h, which are invalid in a file.
        return self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _allow_variables(schema: dict[str, Any]) -> None:
    """Let every value that `schema` describes be written with `${vars.NAME}`."""
    for child in [*schema.get("$defs", {}).values(), *schema.get("anyOf", ())]:
        _allow_variables(child)
    for child in [*schema.get("properties", {}).values(), schema.get("items"), schema.get("additionalProperties")]:
        if isinstance(child, dict):
            _allow_variables(child)
            if constraints := {key: child.pop(key) for key in list(child) if key != "description"}:
                child["anyOf"] = [constraints, {"type": "string", "pattern": VARIABLE_REFERENCE.pattern}]


def build_site_schema() -> dict[str, Any]:
    schema = _SiteFile.model_json_schema(schema_generator=_EditorSchemaGenerator)
    _allow_variables(schema)
    return {"$schema": _EditorSchemaGenerator.schema_dialect, **schema, "title": "Site file"}
