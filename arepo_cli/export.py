"""`arepo export`."""

from json import dumps
from pathlib import Path


def export(out: Path = Path("runs/onnx"), model: Path | None = None, json: bool = False) -> None:
    """Write each agent as an ONNX file, checked against torch.

    Args:
        out: Folder for the files.
        model: A folder that `arepo train` made; by default the shipped model.
        json: Print one JSON object.
    """
    from arepo_core.learning.export import export_agents
    from arepo_core.policy.model import Model

    differences = export_agents(Model.load(model), out)
    if json:
        files, largest = list(map(str, differences)), max(differences.values())
        print(dumps({"files": files, "largest_difference": largest}))
        return
    for path, difference in differences.items():
        print(f"{path} agrees with torch to {difference:.0e}")
