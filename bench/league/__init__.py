"""The league: the default fit on many data sets, beside its own past and its peers. See ../README.md."""
