"""The files around the generated code that make it a project."""

import pprint
import re
from importlib import resources
from pathlib import Path
from string import Template

import dslc_runtime
from dslc_runtime.scripts import Project

REQUIREMENTS = (
    "charset-normalizer>=3.4",
    "duckdb>=1.4",
    "ml-dtypes>=0.5",
    "numba>=0.68,<0.69",
    "numpy>=2.0",
    "pillow>=11",
    "platformdirs>=4",
    "safetensors>=0.8",
    "tqdm>=4.66",
)
CUDA_REQUIREMENTS = ("numba-cuda[cu13]",)


def project_files(project: Project, backend: str) -> dict[str, bytes]:
    """Everything but the generated code and the tensors."""
    package = re.sub("[^a-z0-9]+", "-", project.model.name.lower())[:60].strip("-")
    requirements = REQUIREMENTS + (CUDA_REQUIREMENTS if backend == "cuda" else ())
    words = {
        # The suffix keeps a model called "numpy" from replacing that package.
        "package": f"{package or 'emitted'}-model",
        "requirements": "\n".join(f'    "{each}",' for each in requirements),
        "project": pprint.pformat(project, width=100, sort_dicts=False, compact=True),
        "train": "python train.py --out run\n" if project.training else "",
        "run": " --run run" if project.training else "",
    }
    names = ["README.md", "pyproject.toml", "plan.py", "predict.py", "selftest.py"]
    files = {}
    for name in [*names, "train.py"] if project.training else names:
        template = resources.files(__package__) / "templates" / f"{name}.in"
        files[name] = Template(template.read_text("utf-8")).substitute(words).encode()

    runtime = Path(dslc_runtime.__file__).parent
    for path in sorted(runtime.rglob("*")):
        if path.is_file() and "__pycache__" not in path.parts:
            files[path.relative_to(runtime.parent).as_posix()] = path.read_bytes()
    return files
