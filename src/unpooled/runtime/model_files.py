"""A run's `model/`, and the `piece/` of a party that holds a share instead."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import safetensors.numpy
import safetensors.torch
from safetensors import SafetensorError

from unpooled.data.schema import Schema
from unpooled.errors import DataError, JobError
from unpooled.job import Data, validate
from unpooled.methods.shared import with_weights
from unpooled.models.architecture import Architecture
from unpooled.models.trained import Trained
from unpooled.net import Array
from unpooled.runtime.files import FORMAT, read_json, write_atomically, write_json

_METADATA = {"format": str(FORMAT)}


def save_model(folder: Path, model: Trained) -> None:
    _save_state(folder / "weights.safetensors", model, private=False)
    _describe(folder, model, private=False)


def save_piece(
    folder: Path,
    untrained: Trained,
    sharing: dict[str, Any],
    shares: Mapping[str, Mapping[str, Array]],
) -> None:
    """The shares of the parties that are here, with all that is public about the model."""
    _describe(folder, untrained, private=True)
    _save_state(folder / "initial.safetensors", untrained, private=True)
    write_json(folder / "sharing.json", sharing, private=True)
    for party, share in shares.items():
        packed = safetensors.numpy.save(dict(share), _METADATA)
        write_atomically(folder / f"share-{party}.safetensors", packed, private=True)


def load_model(run: Path) -> Trained:
    """The run's model. In a rehearsal that kept it shared, it is put together from the shares."""
    whole = (run / "model").is_dir()
    folder = run / ("model" if whole else "piece")
    if not folder.is_dir():
        report = read_json(run / "report.json")
        why = "this party is not a recipient"
        why = why if report.get("status") == "finished" else f"its status is {report.get('status')}"
        raise JobError(f"{run} holds no model: {why}.")
    described, preprocessing = (
        read_json(folder / f"{n}.json") for n in ("architecture", "preprocessing")
    )
    try:
        architecture = msgspec.convert(described, Architecture)
        module = architecture.build(seed=0)
        state = folder / ("weights.safetensors" if whole else "initial.safetensors")
        module.load_state_dict(safetensors.torch.load_file(state))
        if not whole:
            module = with_weights(module, _combine_shares(folder))
        return Trained(
            architecture,
            module,
            msgspec.convert(preprocessing["schema"], Schema),
            validate(Data, preprocessing["data"], "data"),
            preprocessing["conventions"],
        )
    except (KeyError, OSError, RuntimeError, SafetensorError, msgspec.ValidationError) as error:
        raise DataError(f"The model in {folder} is damaged: {error}") from error


def _save_state(path: Path, model: Trained, private: bool) -> None:
    state = {name: each.contiguous().clone() for name, each in model.module.state_dict().items()}
    write_atomically(path, safetensors.torch.save(state, _METADATA), private=private)


def _describe(folder: Path, model: Trained, private: bool) -> None:
    preprocessing = {
        "schema": msgspec.to_builtins(model.schema),
        "data": model.settings.model_dump(mode="json", exclude={"test"}, exclude_defaults=True),
        "conventions": model.conventions,
    }
    write_json(folder / "preprocessing.json", preprocessing, private=private)
    write_json(
        folder / "architecture.json", msgspec.to_builtins(model.architecture), private=private
    )


def _combine_shares(folder: Path) -> dict[str, Array]:
    from unpooled.mpc.fixed import decode
    from unpooled.mpc.protocols import PROTOCOLS

    sharing = read_json(folder / "sharing.json")
    paths = [folder / f"share-{party}.safetensors" for party in sharing["computing"]]
    if not all(path.exists() for path in paths):
        raise JobError(
            f"{folder} holds only this party's share of the model, which cannot predict."
        )
    shares = [safetensors.numpy.load_file(path) for path in paths]
    combine = PROTOCOLS[sharing["protocol"]].combine
    return {
        name: decode(combine([share[name] for share in shares]), sharing["fraction"])
        for name in shares[0]
    }
