"""A synthetic shop, drawn from a known distribution, so that forecasts can be set beside the true quantiles."""

from datetime import date, timedelta

import holidays
import numpy as np
import polars as pl
from numpy.typing import NDArray

STORES = {"Centre": 1.5, "Harbour": 1.0, "Suburb": 0.6}
# Each category's price elasticity, summer lift, Easter lift and Christmas lift.
CATEGORIES = {
    "bakery": (1.0, 0.0, 0.5, 0.4),
    "chocolate": (1.8, -0.2, 1.2, 0.9),
    "drinks": (2.2, 0.3, 0.2, 0.5),
    "household": (1.4, 0.0, 0.0, 0.0),
}
PROMOTION_LIFT = 0.2  # besides that of its lower price
ITEMS_PER_CATEGORY = 5
WEEKDAY_LIFT = np.log([0.85, 0.8, 0.9, 1.0, 1.25, 1.45, 0.7])
DISPERSION = 25  # sales are negative binomial: their variance is mean + mean² / DISPERSION
FIRST_DAY, LAST_DAY = date(2023, 1, 2), date(2026, 3, 15)
HORIZON = 28


def generate_shop(seed: int = 0) -> pl.DataFrame:
    """One row per store, item and day, with `true_mean`. The last HORIZON days are planned and have no sales yet."""
    random = np.random.default_rng(seed)
    days = pl.date_range(FIRST_DAY, LAST_DAY + timedelta(HORIZON), eager=True)
    day = np.arange(len(days))
    summer = np.cos(2 * np.pi * (days.dt.ordinal_day().to_numpy() - 200) / 365.25)
    weekday = WEEKDAY_LIFT[days.dt.weekday().to_numpy() - 1]
    easter, christmas = (_run_up(days, name) for name in ("Easter Monday", "Christmas Day"))

    frames = []
    for category, (elasticity, summer_lift, easter_lift, christmas_lift) in CATEGORIES.items():
        for number in range(1, ITEMS_PER_CATEGORY + 1):
            popularity, growth = random.lognormal(2.2, 0.9), random.normal(0, 0.08)
            list_price = round(random.uniform(1, 6), 1) - 0.01
            launch = random.integers(len(days) - 400, len(days) - 150) if number == ITEMS_PER_CATEGORY else 0
            for store, size in STORES.items():
                weeks = len(days) // 7 + 1
                promo = (random.random(weeks) < 0.12).repeat(7)[: len(days)]
                price = (list_price * (1 - promo * random.choice([0.1, 0.2, 0.3], weeks).repeat(7)[: len(days)])).round(
                    2
                )
                lift = weekday + growth * day / 365 + summer_lift * summer + easter_lift * easter
                lift += christmas_lift * christmas + PROMOTION_LIFT * promo - elasticity * np.log(price / list_price)
                mean = popularity * size * random.lognormal(0, 0.2) * np.exp(lift)
                on_shelf = np.convolve(random.random(len(days)) < 0.004, np.ones(4))[: len(days)] == 0
                on_shelf[-HORIZON:] = True
                units = random.negative_binomial(DISPERSION, DISPERSION / (DISPERSION + mean)) * on_shelf
                columns = {"store": store, "item": f"{category}-{number}", "category": category, "date": days}
                columns |= {"units": units, "price": price, "promo": promo, "on_shelf": on_shelf, "true_mean": mean}
                frames.append(pl.DataFrame(columns)[int(launch) :])
    return pl.concat(frames).with_columns(pl.when(pl.col("date") <= LAST_DAY).then("units"))


def true_quantiles(mean: NDArray[np.float64], levels: list[float]) -> NDArray[np.int64]:
    """[rows, levels]: the quantiles of the distribution that the sales were drawn from."""
    failure = mean / (DISPERSION + mean)
    mass = (1 - failure) ** DISPERSION
    total, units = mass.copy(), 0
    quantiles = np.zeros((len(mean), len(levels)), dtype=np.int64)
    while (short := total[:, None] < levels).any():
        quantiles += short
        units += 1
        mass = mass * failure * (units + DISPERSION - 1) / units
        total += mass
    return quantiles


def _run_up(days: pl.Series, name: str) -> NDArray[np.float64]:
    """Rises from 0 to 1 over the week before the holiday."""
    calendar = holidays.country_holidays("DE", years=days.dt.year().unique(), language="en_US")
    ahead = np.array([(days - holiday).dt.total_days() for holiday in calendar.get_named(name, "exact")])
    run_up: NDArray[np.float64] = np.where((ahead >= -9) & (ahead < 0), ((ahead + 10) / 7).clip(max=1), 0).max(0)
    return run_up
