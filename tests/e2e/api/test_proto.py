"""Our schema, text reader and JSON writer against tritonclient and Google's protobuf."""

import json
import random
import struct
import subprocess

import pytest
from google.protobuf import json_format, text_format
from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from tritonclient.grpc import model_config_pb2, service_pb2
from tritonclient.grpc.model_config_pb2 import ModelConfig

from harness import BUILD, DEPS, ROOT

STYLES = {
    "plain": {"as_utf8": False},
    "utf8": {"as_utf8": True},
    "one line": {"as_one_line": True},
    "lists": {"use_short_repeated_primitives": True, "force_colon": True},
    "pointy": {"pointy_brackets": True, "use_index_order": True},
}
INTEGER_RANGES = {
    Field.TYPE_INT32: (-(2**31), 2**31 - 1),
    Field.TYPE_UINT32: (0, 2**32 - 1),
    Field.TYPE_INT64: (-(2**63), 2**63 - 1),
    Field.TYPE_UINT64: (0, 2**64 - 1),
}


def read(paths):
    output = subprocess.run(
        [BUILD / "tests/read_pbtxt", *paths], stdout=subprocess.PIPE, check=True
    ).stdout
    results = [json.loads(line) for line in output.splitlines()]
    assert len(results) == len(paths) > 0
    return results


def read_texts(folder, texts):
    paths = [folder / f"{n}.pbtxt" for n in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_bytes(text.encode())
    return read(paths)


def assert_reads_as(result, expected):
    assert "error" not in result, result["error"]
    assert ModelConfig.FromString(bytes.fromhex(result["wire"])) == expected
    assert json_format.ParseDict(result["json"], ModelConfig()) == expected


def random_scalar(rng, field):
    if field.type in INTEGER_RANGES:
        low, high = INTEGER_RANGES[field.type]
        return rng.choice([low, high, rng.randint(0, 9), rng.randint(low, high)])
    if field.type == Field.TYPE_STRING:
        return "".join(
            rng.choices("ab1 .#:{}<>\"'\\\n\t\0\x7f\xe9模\U0001f600", k=rng.randint(0, 6))
        )
    if field.type == Field.TYPE_ENUM:
        return rng.choice(field.enum_type.values).number
    if field.type == Field.TYPE_BOOL:
        return rng.random() < 0.5
    real = rng.choice([1.0, float("inf"), rng.uniform(-1, 1) * 10.0 ** rng.randint(-30, 30)])
    return struct.unpack("f", struct.pack("f", real))[0] if field.type == Field.TYPE_FLOAT else real


def fill_entry(rng, entries, entry_type):
    key_field, value_field = entry_type.fields
    key = random_scalar(rng, key_field)
    if value_field.message_type:
        fill(rng, entries[key])
    else:
        entries[key] = random_scalar(rng, value_field)


def fill(rng, message):
    message.SetInParent()
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        for _ in range(rng.randint(0, 2 if field.is_repeated else 1)):
            if field.message_type and field.message_type.GetOptions().map_entry:
                fill_entry(rng, value, field.message_type)
            elif field.message_type:
                fill(rng, value.add() if field.is_repeated else getattr(message, field.name))
            elif field.is_repeated:
                value.append(random_scalar(rng, field))
            else:
                setattr(message, field.name, random_scalar(rng, field))
    return message


@pytest.fixture(scope="module")
def configs():
    return [fill(random.Random(seed), ModelConfig()) for seed in range(100)]


def drop_our_own_fields(file):
    for n, message in reversed(list(enumerate(file.message_type))):
        if message.name == "ModelPadding":
            del file.message_type[n]
        elif message.name == "ModelDynamicBatching":
            assert [field.number for field in message.field[-2:]] == [1001, 1002]
            del message.field[-2:], message.oneof_decl[:]


def drop_json_names(messages):
    """protoc spells these out in a descriptor set, but not in generated code."""
    for message in messages:
        drop_json_names(message.nested_type)
        for field in message.field:
            field.ClearField("json_name")


@pytest.mark.parametrize("module", [model_config_pb2, service_pb2])
def test_descriptors_equal_tritonclients(module, tmp_path):
    theirs = FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
    compiled = tmp_path / "set"
    subprocess.run(
        [DEPS / "bin/protoc", "-I", ROOT / "src/proto", "-o", compiled, theirs.name], check=True
    )
    (ours,) = FileDescriptorSet.FromString(compiled.read_bytes()).file
    drop_our_own_fields(ours)
    drop_json_names([*ours.message_type, *theirs.message_type])
    assert str(ours) == str(theirs)


@pytest.mark.parametrize("style", STYLES)
def test_random_configs_read_back_exactly(configs, style, tmp_path):
    texts = [text_format.MessageToString(config, **STYLES[style]) for config in configs]
    for result, config in zip(read_texts(tmp_path, texts), configs, strict=True):
        assert_reads_as(result, config)


def key_tree(value):
    if isinstance(value, dict):
        return {key: key_tree(item) for key, item in value.items()}
    return [key_tree(item) for item in value] if isinstance(value, list) else None


def test_json_prints_defaults_and_omits_absent_messages(configs, tmp_path):
    texts = [text_format.MessageToString(config) for config in configs]
    for result, config in zip(read_texts(tmp_path, texts), configs, strict=True):
        expected = json_format.MessageToDict(
            config, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
        )
        assert key_tree(result["json"]) == key_tree(expected)


def test_damaged_configs_are_read_as_protoc_reads_them(configs, tmp_path):
    """protoc has the C++ parser that Triton uses."""
    rng = random.Random(0)
    texts = []
    for config in configs:
        text = text_format.MessageToString(config, as_utf8=True, use_short_repeated_primitives=True)
        at = rng.randrange(len(text))
        texts.append(text[:at] + rng.choice(["", *"{}[]:,;-#\"'\n x."]) + text[at + 1 :])
    command = [DEPS / "bin/protoc", "-I", ROOT / "src/proto", "--encode=inference.ModelConfig"]
    refused = 0
    for result, text in zip(read_texts(tmp_path, texts), texts, strict=True):
        protoc = subprocess.run(
            [*command, "model_config.proto"], input=text.encode(), capture_output=True, check=False
        )
        if protoc.returncode == 0:
            assert_reads_as(result, ModelConfig.FromString(protoc.stdout))
        else:
            assert ".pbtxt:" in result.get("error", ""), protoc.stderr
            refused += 1
    assert 0 < refused < len(texts)


def test_configs_that_others_wrote(shared_models):
    paths = sorted(shared_models.glob("repository/*/config.pbtxt"))
    for result, path in zip(read(paths), paths, strict=True):
        assert_reads_as(result, text_format.Parse(path.read_text(), ModelConfig()))
