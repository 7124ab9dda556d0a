"""Reading a model's config, and completing it in `auto_complete_config`."""

from __future__ import annotations

from typing import Any

Config = dict[str, Any]


class ModelConfig:
    """What `auto_complete_config` gets and returns. Contradicting config.pbtxt is a ValueError."""

    def __init__(self, model_config_json: str) -> None:
        import json

        self._model_config: Config = json.loads(model_config_json)

    def __str__(self) -> str:
        import json

        return json.dumps(self._model_config)

    def as_dict(self) -> Config:
        """The config itself, not a copy."""
        return self._model_config

    def set_max_batch_size(self, max_batch_size: int) -> None:
        configured = self._model_config.get("max_batch_size", 0)
        if configured > max_batch_size:
            raise self._conflict(f"max_batch_size {max_batch_size}", configured)
        self._model_config["max_batch_size"] = max_batch_size

    def set_dynamic_batching(self) -> None:
        for scheduler in ("sequence_batching", "ensemble_scheduling"):
            if scheduler in self._model_config:
                raise self._conflict("dynamic_batching", scheduler)
        self._model_config.setdefault("dynamic_batching", {})

    def set_model_transaction_policy(self, transaction_policy_dict: Config) -> None:
        _check_keys("a transaction policy", transaction_policy_dict, (), ("decoupled",))
        policy = self._model_config.setdefault("model_transaction_policy", {})
        for key, value in transaction_policy_dict.items():
            if policy.setdefault(key, value) != value:
                raise self._conflict(f"{key} {value}", policy[key])

    def add_input(self, input: Config) -> None:
        """Takes `name`, `data_type`, `dims` and, if wanted, `optional`."""
        self._add_tensor("input", input, ("optional",))

    def add_output(self, output: Config) -> None:
        """Takes `name`, `data_type` and `dims`."""
        self._add_tensor("output", output, ())

    def _add_tensor(self, kind: str, tensor: Config, optional_keys: tuple[str, ...]) -> None:
        _check_keys(f"an {kind}", tensor, ("name", "data_type", "dims"), optional_keys)
        tensors = self._model_config.setdefault(kind, [])
        configured = _find(tensors, tensor["name"])
        if configured is None:
            tensors.append(tensor)
            return
        for key, value in {**tensor, "dims": list(tensor["dims"])}.items():
            is_set = configured.get(key) not in (None, [], "TYPE_INVALID")
            if is_set and configured[key] != value:
                raise self._conflict(
                    f"{key} {value} for {kind} '{tensor['name']}'", configured[key]
                )
        configured.update(tensor)

    def _conflict(self, wanted: str, configured: object) -> ValueError:
        return ValueError(
            f"auto_complete_config of model '{self._model_config.get('name', '')}' asks for "
            f"{wanted}, but its config has {configured}; change one of the two"
        )


def _check_keys(
    what: str, given: Config, required: tuple[str, ...], optional: tuple[str, ...]
) -> None:
    allowed = required + optional
    for key in given:
        if key not in allowed:
            raise ValueError(
                f"{what} in auto_complete_config takes {', '.join(allowed)}; "
                f"set '{key}' in config.pbtxt"
            )
    for key in required:
        if key not in given:
            raise ValueError(f"{what} in auto_complete_config needs '{key}': {given}")


def _find(tensors: list[Config], name: str) -> Config | None:
    return next((tensor for tensor in tensors if tensor["name"] == name), None)


def get_input_config_by_name(model_config: Config, name: str) -> Config | None:
    """`model_config` is `json.loads(args["model_config"])`."""
    return _find(model_config.get("input", []), name)


def get_output_config_by_name(model_config: Config, name: str) -> Config | None:
    """`model_config` is `json.loads(args["model_config"])`."""
    return _find(model_config.get("output", []), name)


def using_decoupled_model_transaction_policy(model_config: Config) -> bool:
    return bool(model_config.get("model_transaction_policy", {}).get("decoupled", False))
