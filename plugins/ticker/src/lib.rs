//! Follows a price feed, and tells the agent when a price crosses a threshold.
//!
//! The store holds one [`Watch`] for each product that has thresholds. `feed` keeps the socket subscribed to those
//! products, and each tick goes to its watch, which is written back only when that matters.

mod feed;
mod watch;

use serde::Serialize;
use vivarium_sdk::{Context as _, Error, Json, Result, schemars::JsonSchema, store, tool};
use watch::{Product, Side, Threshold, Watch};

const LAST_ID: &str = "last-id";
const MOST_PRODUCTS: usize = 50;
const MOST_THRESHOLDS: usize = 100;

/// Get an event each time that a product's price crosses a level, in either direction, until it is removed.
#[tool(feature = "ticker", class = "web", destructive = false, idempotent)]
fn set_threshold(
    /// Such as BTC-USD.
    product: String,
    /// The level, in the product's second currency.
    price: f64,
    /// After a crossing, how far past the level the price must go back to count as another. It quiets a price that
    /// hovers at the level.
    #[default(0.0)]
    margin: f64,
) -> Result<String> {
    let product = Product::parse(&product)?;
    if price <= 0.0 || !(0.0..price).contains(&margin) {
        return Err(Error::invalid(
            "`price` must be above 0, and `margin` from 0 to less than `price`",
        ));
    }
    let mut watch = match Watch::load(&product)? {
        Some(watch) => watch,
        None => follow(product)?,
    };
    let id = match watch
        .thresholds
        .iter_mut()
        .find(|threshold| threshold.price == price)
    {
        Some(same) => {
            same.margin = margin;
            same.id
        }
        None => add(&mut watch, price, margin)?,
    };
    watch.save()?;
    let now = watch
        .quote
        .map_or("its first price has yet to come".into(), |quote| {
            format!("it is at {}", quote.price)
        });
    Ok(format!(
        "Threshold {id} watches {} at {price}; {now}",
        watch.product
    ))
}

fn follow(product: Product) -> Result<Watch> {
    let followed = Watch::all()?.len();
    if followed >= MOST_PRODUCTS {
        return Err(Error::invalid(format!(
            "at most {MOST_PRODUCTS} products can have thresholds; remove some first"
        )));
    }
    if followed == 0 {
        feed::open()?
    } else {
        feed::subscribe(&product)?
    }
    Ok(Watch {
        product,
        quote: None,
        thresholds: Vec::new(),
    })
}

fn add(watch: &mut Watch, price: f64, margin: f64) -> Result<u64> {
    if watch.thresholds.len() >= MOST_THRESHOLDS {
        return Err(Error::invalid(format!(
            "a product has at most {MOST_THRESHOLDS} thresholds; remove some first"
        )));
    }
    let id = store::get::<u64>(LAST_ID)?.unwrap_or(0) + 1;
    store::set(LAST_ID, &id)?;
    watch.add(id, price, margin);
    Ok(id)
}

#[derive(Serialize, JsonSchema)]
#[schemars(crate = "vivarium_sdk::schemars")]
struct Listing {
    thresholds: Vec<Listed>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(crate = "vivarium_sdk::schemars")]
struct Listed {
    id: u64,
    product: String,
    price: f64,
    margin: f64,
    /// Where the product's price is. Null until its first price comes.
    side: Option<Side>,
}

/// List the thresholds, by product.
#[tool(feature = "ticker", class = "web", read_only, open_world = false)]
fn list_thresholds() -> Result<Json<Listing>> {
    let mut thresholds = Vec::new();
    for watch in Watch::all()? {
        thresholds.extend(watch.thresholds.iter().map(
            |&Threshold {
                 id,
                 price,
                 margin,
                 side,
                 ..
             }| Listed {
                id,
                product: watch.product.to_string(),
                price,
                margin,
                side,
            },
        ));
    }
    Ok(Json(Listing { thresholds }))
}

/// Remove a threshold.
#[tool(feature = "ticker", class = "web", destructive)]
fn remove_threshold(
    /// From `set_threshold` or `list_thresholds`.
    id: u64,
) -> Result<String> {
    let mut watches = Watch::all()?.into_iter();
    let mut watch = watches
        .find(|watch| watch.thresholds.iter().any(|threshold| threshold.id == id))
        .context(format_args!(
            "there is no threshold {id}; `list_thresholds` shows those that exist"
        ))?;
    watch.thresholds.retain(|threshold| threshold.id != id);
    if watch.thresholds.is_empty() {
        feed::forget(&watch)?
    } else {
        watch.save()?
    }
    Ok(format!("Removed threshold {id} from {}", watch.product))
}

#[derive(Serialize, JsonSchema)]
#[schemars(crate = "vivarium_sdk::schemars")]
struct Latest {
    product: String,
    price: f64,
    /// How long ago the feed sent it.
    age_seconds: u64,
}

/// Read the latest price of a product that has a threshold.
#[tool(feature = "ticker", class = "web", read_only, open_world = false)]
fn latest_price(
    /// Such as BTC-USD.
    product: String,
) -> Result<Json<Latest>> {
    let product = Product::parse(&product)?;
    let watch = Watch::load(&product)?.context(format_args!(
        "{product} is not followed; `set_threshold` starts that"
    ))?;
    let quote = watch.quote.context(format_args!(
        "the feed has yet to send a price for {product}; try again soon"
    ))?;
    Ok(Json(Latest {
        product: product.to_string(),
        price: quote.price,
        age_seconds: quote.age().as_secs(),
    }))
}
