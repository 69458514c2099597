-- The standard normal score of a level, by Tukey's lambda approximation.
create or replace macro normal_score(level) as 4.91 * (pow(level, 0.14) - pow(1 - level, 0.14));

-- The quantile at `level`, from levels in order and their values. As in the model, it is linear in the normal score.
create or replace macro interpolate_quantile(levels, quantiles, level) as [
    if(
        level between levels[1] and levels[-1],
        coalesce(
            quantiles[list_position(levels, level::double)],
            quantiles[below] + (quantiles[below + 1] - quantiles[below])
            * (normal_score(level) - normal_score(levels[below]))
            / (normal_score(levels[below + 1]) - normal_score(levels[below]))
        ),
        null
    )
    for below in [len([each for each in levels if each <= level])]
][1];

-- One row per series, origin and horizon, with the quantile at `level` as `value`. Outside the stored levels it is null.
create or replace macro forecasts_at(level) as table
select
    * exclude (quantile, value),
    interpolate_quantile(list(quantile order by quantile), list(value order by quantile), level) as value
from forecast_quantiles
group by all;
