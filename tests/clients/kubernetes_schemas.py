"""Prints a JSON Schema for each kind named, from the classes of Kubernetes' and KServe's clients.

An argument is a class such as V1Deployment. Both packages generate theirs from their OpenAPI files.
"""

import json
import re
import sys

import kserve.models
import kubernetes.client

PLAIN = {"str": "string", "int": "integer", "float": "number", "bool": "boolean"}
definitions = {}


def schema(name):
    if name in PLAIN:
        return {"type": PLAIN[name]}
    if match := re.fullmatch(r"[Ll]ist\[(.*)\]", name):
        return {"type": "array", "items": schema(match[1])}
    if match := re.fullmatch(r"[Dd]ict[\[(]str, (.*)[\])]", name):
        return {"type": "object", "additionalProperties": schema(match[1])}
    if name in ("object", "datetime"):
        return {}
    model = getattr(kubernetes.client, name, None) or getattr(kserve.models, name, None)
    if model is None:
        return False  # KServe names some classes that it lacks. Nothing passes for one of those.
    if name not in definitions:
        definition = definitions[name] = {"type": "object"}
        keys = model.attribute_map
        definition["properties"] = {keys[k]: schema(v) for k, v in model.openapi_types.items()}
        fields = getattr(model, "model_fields", {})
        definition["required"] = [keys[k] for k in keys if k in fields and fields[k].is_required()]
    return {"$ref": f"#/$defs/{name}"}


for argument in sys.argv[1:]:
    assert schema(argument), f"no class is called {argument}"
json.dump(definitions, sys.stdout)
