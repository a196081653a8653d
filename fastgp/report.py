"""How a fit ended."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Report:
    converged: bool
    reason: str
    evaluations: int  # of the likelihood, over every start and every model tried
    at_bounds: tuple[str, ...] = ()  # paths of parameters
    choices: tuple[str, ...] = ()  # what the fit decided for itself

    def __str__(self) -> str:
        ending = "converged" if self.converged else "did not converge"
        bounds = f"; at a bound: {', '.join(self.at_bounds)}" if self.at_bounds else ""
        return f"{ending} in {self.evaluations} evaluations ({self.reason}){bounds}"
