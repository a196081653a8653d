import pytest
from contract import SolverContract
from problems import INPUT_KERNELS, MULTI_OUTPUT, multi_output, single_output

from fastgp.solvers.vecchia import Vecchia

EVERY_NEIGHBOR = Vecchia(neighbors=100)


class TestOneOutputWithEveryNeighbor(SolverContract):
    @pytest.fixture(params=INPUT_KERNELS)
    def case(self, request):
        return single_output(request.param, EVERY_NEIGHBOR)


class TestOutputsWithEveryNeighbor(SolverContract):
    @pytest.fixture(params=MULTI_OUTPUT)
    def case(self, request):
        return multi_output(request.param, EVERY_NEIGHBOR, n=15, missing=0.3, known_noise=True)


class TestEachInstructionSet(SolverContract):
    @pytest.fixture(params=["lmc", "convolved"])
    def case(self, request, instruction_set):
        return multi_output(request.param, EVERY_NEIGHBOR, n=14)
