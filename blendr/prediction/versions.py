"""The versions of the libraries that a pickled predictor depends on."""

import io
import pickle
import platform
import sys
from collections.abc import Mapping
from importlib.metadata import PackageNotFoundError, packages_distributions, version
from types import ModuleType

CORE_DISTRIBUTIONS = (
    "blendr", "cloudpickle", "numba", "numpy", "pandas", "pyarrow", "scikit-learn", "scipy", "typing_extensions",
)  # fmt: skip
PYTHON = "python"


class _RecordingUnpickler(pickle.Unpickler):
    """Records the top-level packages that a pickle imports."""

    def __init__(self, content: bytes) -> None:
        super().__init__(io.BytesIO(content))
        self.package_names: set[str] = set()

    def find_class(self, module_name: str, name: str) -> object:
        # A module of `blendr.models` that wraps a library has the library's name.
        self.package_names.add(module_name.removeprefix("blendr.models.").partition(".")[0])
        value = super().find_class(module_name, name)
        return self._import_module if name == "subimport" else value  # how cloudpickle restores a referenced module

    def _import_module(self, module_name: str) -> ModuleType:
        self.package_names.add(module_name.partition(".")[0])
        __import__(module_name)
        return sys.modules[module_name]


def collect_versions(content: bytes) -> dict[str, str]:
    """Return the version of Python, and of each distribution that is needed to unpickle `content`."""
    unpickler = _RecordingUnpickler(content)
    unpickler.load()
    packages = (unpickler.package_names & sys.modules.keys()) - sys.stdlib_module_names - {"sklearn"}  # it is core
    names = {package for package in packages if get_installed_version(package)}
    if other_packages := packages - names:
        distributions_by_package = packages_distributions()  # reads the file list of every installed distribution
        names |= {name for package in other_packages for name in distributions_by_package.get(package, [])}
    return {name: str(get_installed_version(name)) for name in (PYTHON, *sorted({*CORE_DISTRIBUTIONS, *names}))}


def get_installed_version(name: str) -> str | None:
    """Return the version of Python or of the distribution `name`, or None if it is not installed."""
    try:
        return platform.python_version() if name == PYTHON else version(name)
    except PackageNotFoundError:
        return None


def describe_version_differences(exported_versions: Mapping[str, str]) -> str:
    """Return a list of the versions that differ from the installed ones, or "" if there are none."""
    differences = []
    for name, exported_version in exported_versions.items():
        installed_version = get_installed_version(name)
        is_equal = installed_version == exported_version
        if not is_equal and not (name == PYTHON and is_same_python(exported_version)):
            differences.append(f"{name} {exported_version} (installed: {installed_version or 'none'})")
    return ", ".join(differences)


def is_same_python(python_version: str) -> bool:
    """Return whether `python_version` has the running interpreter's minor version, and so its bytecode."""
    return python_version.split(".")[:2] == list(platform.python_version_tuple()[:2])
