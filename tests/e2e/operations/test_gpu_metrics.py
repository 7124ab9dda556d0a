"""The GPUs' series, on the mock NVML."""

import pytest

from harness.gpus import machine, uuid
from harness.models import python_models

MODEL = python_models.source("def execute(self, requests): pass")


def add_model(repository, name, group):
    config = python_models.config().replace("kind: KIND_CPU", group)
    repository.add_python(name, MODEL, config)


@pytest.fixture(scope="module")
def server(module_serve, module_repository):
    for name, group in {"one": "gpus: 1", "both": "", "cpu": "kind: KIND_CPU"}.items():
        add_model(module_repository, name, group)
    return module_serve(module_repository, env=machine("8.6", "8.6", "8.6", visible="2,1"))


def test_each_visible_gpu_is_reported_in_tritons_units(server):
    metrics = server.metrics()
    expected = {
        "nv_gpu_utilization": 0.5,
        "nv_gpu_memory_total_bytes": 16 << 30,
        "nv_gpu_memory_used_bytes": 2 << 30,
        "nv_gpu_power_usage": 61,
        "nv_gpu_power_limit": 200,
    }
    assert {name: metrics.value(name, gpu_uuid=uuid(1)) for name in expected} == expected
    assert metrics.value("nv_gpu_utilization", gpu_uuid=uuid(2)) == 0.75
    assert metrics.values("nv_gpu_power_usage", gpu_uuid=uuid(2)) == []
    assert uuid(0) not in metrics.text


def test_energy_counts_joules_from_the_start(server):
    first, second = (
        server.metrics().value("nv_energy_consumption", gpu_uuid=uuid(1)) for _ in range(2)
    )
    assert 0 < first < 100
    assert second - first == 3
    assert "# TYPE nv_energy_consumption counter" in server.metrics().text


def test_a_model_on_one_gpu_is_labelled_with_it(server):
    text = server.metrics().text
    assert f'nv_inference_count{{gpu_uuid="{uuid(1)}",model="one",version="1"}} 0' in text
    for model in ("both", "cpu"):
        assert f'nv_inference_count{{model="{model}",version="1"}} 0' in text


def test_they_can_be_turned_off(serve, repository):
    add_model(repository, "m", "")
    server = serve(repository, "--allow-gpu-metrics=false", env=machine("8.6"))
    assert "gpu" not in server.metrics().text


def test_a_broken_nvml_costs_only_the_series(serve, repository):
    repository.add_identity("m")
    server = serve(repository, env=machine("8.6", MOCK_NVML_ERROR="1"))
    assert "nv_gpu" not in server.metrics().text
    assert "there are no GPU metrics, because libnvidia-ml.so.1" in server.log
