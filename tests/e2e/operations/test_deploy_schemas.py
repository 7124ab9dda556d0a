"""Each manifest in deploy/ fits the schema that its kind's makers publish, with no unknown key."""

import copy
import json
import subprocess

import pytest
import yaml
from jsonschema import Draft202012Validator

from harness import ROOT
from harness.paths import SHARED, environment_of
from harness.services.manifests import DEPLOY, load, load_all

RUNTIMES = "kserve", "modelmesh"
OTHERS = [
    manifest
    for path in sorted([*DEPLOY.glob("kubernetes/*.yaml"), *DEPLOY.glob("kserve/*.yaml")])
    for manifest in load_all(path)
    if manifest["kind"] != "ServingRuntime"
]
GROUPS = {
    "Deployment": "apps/v1",
    "HorizontalPodAutoscaler": "autoscaling/v2",
    "InferenceService": "serving.kserve.io/v1beta1",
    "PodDisruptionBudget": "policy/v1",
    "Service": "v1",
}


def closed(schema):
    """A CRD lets unknown keys through, and the API server then drops them."""
    if isinstance(schema, list):
        return [closed(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    result = {key: closed(value) for key, value in schema.items()}
    if schema.get("type") == "object" and "properties" in schema:
        result.setdefault("additionalProperties", False)
    return result


def misspellings(node):
    """Yields once for each key below `node`, while that key is misspelt."""
    for key in list(node) if isinstance(node, dict) else ():
        node[f"{key}x"] = node.pop(key)
        yield key
        node[key] = node.pop(f"{key}x")
        # These accept any key.
        if key not in ("annotations", "labels", "limits", "matchLabels", "requests", "selector"):
            yield from misspellings(node[key])
    for item in node if isinstance(node, list) else ():
        yield from misspellings(item)


def assert_valid(manifest, schema):
    validator = Draft202012Validator(closed(schema))
    validator.validate(manifest)
    broken = copy.deepcopy(manifest)
    assert [key for key in misspellings(broken["spec"]) if validator.is_valid(broken)] == []


@pytest.mark.parametrize("platform", RUNTIMES)
def test_a_runtime_fits_its_crd(platform):
    path = SHARED / f"kubernetes/{platform}-servingruntime-crd.yaml"
    if not path.exists():
        pytest.skip("../shared/kubernetes, which holds the CRDs, is absent")
    crd = yaml.load(path.read_text(), yaml.CSafeLoader)["spec"]
    (version,) = crd["versions"]
    manifest = load(f"{platform}/runtime.yaml")
    assert manifest["apiVersion"] == f"{crd['group']}/{version['name']}"
    assert manifest["kind"] == crd["names"]["kind"]
    assert_valid(manifest, version["schema"]["openAPIV3Schema"])


def class_name(manifest):
    return manifest["apiVersion"].rpartition("/")[2].capitalize() + manifest["kind"]


@pytest.fixture(scope="module")
def definitions():
    python = environment_of("clients") / "bin/python"
    script = ROOT / "tests/clients/kubernetes_schemas.py"
    return json.loads(subprocess.check_output([python, script, *map(class_name, OTHERS)]))


@pytest.mark.full
@pytest.mark.parametrize("manifest", OTHERS, ids=lambda manifest: manifest["kind"])
def test_any_other_kind_fits_its_makers_classes(definitions, manifest):
    assert manifest["apiVersion"] == GROUPS[manifest["kind"]]
    assert_valid(manifest, {"$ref": f"#/$defs/{class_name(manifest)}", "$defs": definitions})
