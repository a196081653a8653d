"""Every threshold of the search. docs/search.md gives the league's evidence for each."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Policy:
    # The race, in nats.
    margin: float = 1.0  # by which a challenger must win
    decisive: float = 10.0  # a move that loses by more is not tried again on more rows
    rough: float = 0.3  # the tolerance of a descent that only ranks candidates
    slack: float = 0.04  # the tolerance where a gradient is estimated, as it is from some hundreds of values
    nats_per_value: float = 2e-5  # the least tolerance under an approximation
    significance: float = 2.5  # standard errors, of any sign in residuals or held-out values

    # The schedule.
    growth: float = 2.5  # of the rows, from each stage to the next
    fewest_values: int = 400  # in a subset
    values_per_column: float = 40.0  # with fewer, length scales fit accidents
    sample: int = 1200  # the values that an exact fit sees before an approximation takes over
    terms: int = 16_000  # of Vecchia's likelihood, before the last steps on all
    local_bias: float = 0.02  # nats for each term, by which that likelihood flatters SE
    detail: float = 0.3  # nats for each value; neighbours that gain more on a sample's fit need no held-out test
    low_rank: int = 400  # inducing points, which serve if they leave no more of the function than
    unexplained: float = 0.02  # this share of the noise
    low_rank_flops: float = 3e10  # of one evaluation with them

    # The moves.
    switched_off: float = 1.0  # the coordinate of a length scale beyond which its column hardly counts
    pooled_width: float = 0.2  # of each log length scale about the common one

    noise_margin: float = 3.0  # nats of held-out density, by which varying noise and heavy tails must win

    # Beyond one stationary model.
    fewest_to_choose: int = 12  # values, below which they cannot tell models apart
    fewest_groups: int = 8  # distinct whole numbers, for a column to be tried as groups
    uneven: float = 0.05  # what a logarithm must add to a column's correlation with its ranks
    harm: float = 1.0  # standard errors of squared error, by which a warp may worsen the mean
    crossings: float = 1.5  # values expected beyond 0 or 1, for none to show a limit
    noiseless: float = -11.0  # the coordinate of a noise below which the stationary model stands alone
    most_columns: int = 40  # of numbers, in an additive or Manhattan kernel
    wariness: float = 1.5  # times its complexity, which a member pays in its weight
    sharpness: float = 6.0  # a member's weight is its squared error to minus this power
    tempering: float = 2.0  # nats for each e-fold of weight, under a likelihood
    least_weight: float = 0.15  # of the heaviest member's
    most_members: int = 4
    most_averaged: int = 4000  # values
    nats_per_member: float = 0.003  # for each value: the tolerance of a member that comes from a sample

    # Several outputs.
    trial_flops: float = 1.4e10  # m·n³, for the rows on which groups are tried
    group_fits: int = 5
    worse: float = 1.02  # the ratio of squared errors at which a group harms its outputs
    gap_weight: float = 10.0  # of errors in gaps against those at new inputs, for each share of cells missing
    full_rank: int = 24  # outputs, beyond which B has a low rank
    complete_grid: float = 0.95  # the share of its nodes that a grid must have


POLICY = Policy()
