import pytest
from contract import ExactSolverContract
from problems import INPUT_KERNELS, MULTI_OUTPUT, SEPARABLE, multi_output, single_output

from fastgp import solvers


class TestDenseOneOutput(ExactSolverContract):
    @pytest.fixture(params=INPUT_KERNELS)
    def case(self, request, instruction_set):
        return single_output(request.param, solvers.Dense())


class TestDense(ExactSolverContract):
    @pytest.fixture(params=MULTI_OUTPUT)
    def case(self, request):
        return multi_output(request.param, solvers.Dense())


class TestDenseWithGapsAndKnownNoise(ExactSolverContract):
    @pytest.fixture(params=MULTI_OUTPUT)
    def case(self, request, instruction_set):
        return multi_output(request.param, solvers.Dense(), missing=0.3, known_noise=True)


@pytest.mark.parametrize("method", ["cholesky", "eigen"])
class TestKronecker(ExactSolverContract):
    @pytest.fixture(params=SEPARABLE)
    def case(self, request, method):
        return multi_output(request.param, solvers.Kronecker(method))
