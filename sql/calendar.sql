-- One row per step: where it falls in the day, week, month and year, on the local clock.
-- A column's prefix names its cycle; a model reads the cycles that its frequency can resolve.
with phases as (
    select
        step,
        isodow(ts) as weekday,
        2 * pi() * (3600 * hour(ts) + 60 * minute(ts) + second(ts)) / 86400 as day_angle,
        2 * pi() * (day(ts) - 1) / day(last_day(ts)) as month_angle,
        2 * pi() * (dayofyear(ts) - 1) / 365.25 as year_angle,
        day(ts) as day_of_month,
        day(last_day(ts)) as days_in_month
    from steps
)

select
    sin(day_angle) as day_sin_1,
    cos(day_angle) as day_cos_1,
    sin(2 * day_angle) as day_sin_2,
    cos(2 * day_angle) as day_cos_2,
    sin(3 * day_angle) as day_sin_3,
    cos(3 * day_angle) as day_cos_3,
    weekday = 1 as week_monday,
    weekday = 2 as week_tuesday,
    weekday = 3 as week_wednesday,
    weekday = 4 as week_thursday,
    weekday = 5 as week_friday,
    weekday = 6 as week_saturday,
    weekday = 7 as week_sunday,
    sin(month_angle) as month_sin_1,
    cos(month_angle) as month_cos_1,
    sin(2 * month_angle) as month_sin_2,
    cos(2 * month_angle) as month_cos_2,
    day_of_month = 1 as month_start,
    day_of_month = days_in_month as month_end,
    sin(year_angle) as year_sin_1,
    cos(year_angle) as year_cos_1,
    sin(2 * year_angle) as year_sin_2,
    cos(2 * year_angle) as year_cos_2,
    sin(4 * year_angle) as year_sin_4,
    cos(4 * year_angle) as year_cos_4
from phases
order by step
