import pytest
from contract import SolverContract
from problems import INPUT_KERNELS, MULTI_OUTPUT, multi_output, single_output

from fastgp.solvers.inducing import Inducing

EVERY_POINT = Inducing(points=100)


class TestOneOutputWithEveryPoint(SolverContract):
    @pytest.fixture(params=INPUT_KERNELS)
    def case(self, request):
        return single_output(request.param, EVERY_POINT)


class TestOutputsWithEveryPoint(SolverContract):
    @pytest.fixture(params=[name for name in MULTI_OUTPUT if name != "singular B"])
    def case(self, request):
        return multi_output(request.param, EVERY_POINT, n=15, missing=0.3, known_noise=True)


class TestEachInstructionSet(SolverContract):
    @pytest.fixture(params=["lmc", "convolved"])
    def case(self, request, instruction_set):
        return multi_output(request.param, EVERY_POINT, n=14)
