-- One row per series and step: the columns of the user's query that the config gives a role.
-- The projection reaches the sources, so other columns are never read.
select columns(lambda name: list_contains(getvariable('wanted'), name))
from mqrnn_query
