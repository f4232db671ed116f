//! A product's thresholds, and which side of each its price is on.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    fmt,
    time::{Duration, SystemTime},
};

use serde::{Deserialize, Serialize};
use vivarium_sdk::{
    Error, Event, Result, events, on_timer, schemars::JsonSchema, serde_json::json, store::Bucket,
    timers::Timer,
};

const WATCHES: Bucket = Bucket::new("watches");
/// How long a price waits in memory, which the host drops soon after the ticks stop.
const SAVE_DELAY: Duration = Duration::from_secs(10);
/// An older price may be from before an outage, so a new threshold does not take its side from it.
const FRESH: Duration = Duration::from_secs(10);

thread_local! {
    /// Prices that are newer than the stored ones.
    static UNSAVED: RefCell<BTreeMap<String, Quote>> = const { RefCell::new(BTreeMap::new()) };
}

/// A product id, in upper case.
#[derive(Serialize, Deserialize)]
pub struct Product(String);

impl Product {
    pub fn parse(text: &str) -> Result<Self> {
        let text = text.trim();
        let is_code = |part: &str| {
            (1..=16).contains(&part.len()) && part.bytes().all(|byte| byte.is_ascii_alphanumeric())
        };
        match text.split_once(['-', '/']) {
            Some((base, quote)) if is_code(base) && is_code(quote) => {
                Ok(Self(format!("{base}-{quote}").to_uppercase()))
            }
            _ => Err(Error::invalid(format!(
                "`{text:.40}` is not a product; write two currencies, such as BTC-USD"
            ))),
        }
    }
}

impl fmt::Display for Product {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Quote {
    pub price: f64,
    pub received: SystemTime,
}

impl Quote {
    pub fn age(&self) -> Duration {
        self.received
            .elapsed()
            .unwrap_or_else(|ahead| ahead.duration())
    }
}

/// A price that equals the level is above it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(crate = "vivarium_sdk::schemars")]
#[serde(rename_all = "lowercase")]
pub enum Side {
    Above,
    Below,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Threshold {
    pub id: u64,
    pub price: f64,
    pub margin: f64,
    pub side: Option<Side>,
    has_crossed: bool,
}

impl Threshold {
    /// Returns the new side if this price crosses. The first price only sets the side.
    fn observe(&mut self, price: f64) -> Option<Side> {
        let level = match self.side.filter(|_| self.has_crossed) {
            Some(Side::Above) => self.price - self.margin,
            Some(Side::Below) => self.price + self.margin,
            None => self.price,
        };
        let side = if price >= level {
            Side::Above
        } else {
            Side::Below
        };
        let crosses = self.side.replace(side).is_some_and(|before| before != side);
        self.has_crossed |= crosses;
        crosses.then_some(side)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Watch {
    pub product: Product,
    pub quote: Option<Quote>,
    pub thresholds: Vec<Threshold>,
}

impl Watch {
    pub fn load(product: &Product) -> Result<Option<Self>> {
        let unsaved = UNSAVED.with_borrow(|quotes| quotes.get(&product.0).copied());
        Ok(WATCHES.get::<Self>(&product.0)?.map(|watch| {
            // A crossing stores its price at once, and then memory has the older of the two.
            let quote = watch
                .quote
                .into_iter()
                .chain(unsaved)
                .max_by_key(|quote| quote.received);
            Self { quote, ..watch }
        }))
    }

    /// With their stored prices.
    pub fn all() -> Result<Vec<Self>> {
        WATCHES.scan("").map(|entry| entry?.json()).collect()
    }

    pub fn save(&self) -> Result<()> {
        WATCHES.set(&self.product.0, self)
    }

    pub fn delete(&self) -> Result<()> {
        UNSAVED.with_borrow_mut(|quotes| quotes.remove(&self.product.0));
        WATCHES.delete(&self.product.0)
    }

    pub fn add(&mut self, id: u64, price: f64, margin: f64) {
        let mut threshold = Threshold {
            id,
            price,
            margin,
            side: None,
            has_crossed: false,
        };
        if let Some(quote) = self.quote.filter(|quote| quote.age() < FRESH) {
            threshold.observe(quote.price);
        }
        self.thresholds.push(threshold);
    }

    /// Takes in a price. A crossing's event and its new side commit together, so each is told once.
    pub fn tick(product: &Product, price: f64) -> Result<()> {
        let Some(mut watch) = WATCHES.get::<Self>(&product.0)? else {
            return Ok(());
        };
        let before = watch.thresholds.clone();
        for threshold in &mut watch.thresholds {
            if let Some(side) = threshold.observe(price) {
                events::push(crossing(product, threshold, side, price)?)?;
            }
        }
        let quote = Quote {
            price,
            received: SystemTime::now(),
        };
        if watch.thresholds != before {
            return Self {
                quote: Some(quote),
                ..watch
            }
            .save();
        }
        if UNSAVED.with_borrow(BTreeMap::is_empty) {
            Timer::after(SAVE_DELAY).name("save").set(&())?;
        }
        UNSAVED.with_borrow_mut(|quotes| quotes.insert(product.0.clone(), quote));
        Ok(())
    }
}

#[on_timer(feature = "ticker")]
pub fn save_prices() -> Result<()> {
    for product in
        UNSAVED.with_borrow(|quotes| quotes.keys().cloned().map(Product).collect::<Vec<_>>())
    {
        Watch::load(&product)?.iter().try_for_each(Watch::save)?;
    }
    UNSAVED.take();
    Ok(())
}

fn crossing(product: &Product, threshold: &Threshold, side: Side, price: f64) -> Result<Event> {
    let (tag, verb) = match side {
        Side::Above => ("ticker:above", "rose past"),
        Side::Below => ("ticker:below", "fell below"),
    };
    Event::text(format!("{product} {verb} {}, to {price} (threshold {})", threshold.price, threshold.id))
        .tag(tag)
        .tag(format!("ticker:product={product}"))
        .origin(&json!({"product": product, "threshold": threshold.id, "level": threshold.price, "price": price}))
}

#[cfg(test)]
mod tests {
    use super::{
        Side::{Above, Below},
        *,
    };

    fn crossings(margin: f64, prices: &[f64]) -> Vec<(f64, Side)> {
        let mut threshold = Threshold {
            id: 1,
            price: 100.0,
            margin,
            side: None,
            has_crossed: false,
        };
        prices
            .iter()
            .filter_map(|&price| Some((price, threshold.observe(price)?)))
            .collect()
    }

    #[test]
    fn the_first_price_is_no_crossing_and_touching_the_level_is_above_it() {
        assert_eq!(
            crossings(0.0, &[120.0, 100.0, 99.99, 50.0, 100.0, 101.0]),
            [(99.99, Below), (100.0, Above)]
        );
    }

    #[test]
    fn a_margin_quiets_a_hovering_price_without_delaying_the_first_crossing() {
        let prices = [99.0, 100.0, 99.0, 101.0, 95.0, 94.0, 104.0, 105.0];
        assert_eq!(
            crossings(5.0, &prices),
            [(100.0, Above), (94.0, Below), (105.0, Above)]
        );
    }

    #[test]
    fn a_product_is_read_as_people_write_it() {
        assert_eq!(Product::parse(" btc/usd\n").unwrap().to_string(), "BTC-USD");
        assert!(
            ["BTC", "-USD", "BTC-USD-X", "BTC-US D"]
                .iter()
                .all(|text| Product::parse(text).is_err())
        );
    }
}
