"""Simulated events: particles, their light, and the detector's response to it."""

from neptune.simulation.config import SimulationConfig
from neptune.simulation.pipeline import Simulation, simulate
from neptune.simulation.random_arrays import random_simulations

__all__ = ["Simulation", "SimulationConfig", "random_simulations", "simulate"]
