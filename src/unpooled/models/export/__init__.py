"""A trained model, with its preprocessing, as a file that loads without this package."""

from typing import Literal

from unpooled.models.trained import Trained


def export_model(model: Trained, format: Literal["onnx", "torch"], suffix: str) -> bytes:
    """The file's content. Its suffix chooses between torch's two formats."""
    if format == "onnx":
        from unpooled.models.export.onnx_file import onnx_file

        return onnx_file(model)
    from unpooled.models.export.torch_file import exported_program_file, torchscript_file

    return exported_program_file(model) if suffix == ".pt2" else torchscript_file(model)
