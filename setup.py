"""pyproject.toml cannot both find packages and add one from elsewhere, as the wheel's checkpoints need."""

from setuptools import find_namespace_packages, setup

packages = find_namespace_packages(include=["neptune", "neptune.*"], exclude=["*.__pycache__"])
setup(packages=[*packages, "neptune.checkpoints"], package_dir={"neptune.checkpoints": "checkpoints"})
