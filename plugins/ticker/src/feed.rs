//! The socket, in Coinbase Exchange's format. It is open only while some product has a threshold.

use serde::Deserialize;
use vivarium_sdk::{
    Context as _, Error, Event, Result,
    call::{self, Level},
    events, on_socket, on_start,
    serde_json::json,
    settings,
    sockets::{self, Activity},
};

use crate::watch::{Product, Watch, save_prices};

const SOCKET: &str = "feed";
const NORMAL_CLOSURE: u16 = 1000;

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Frame {
    Ticker {
        product_id: String,
        /// A product that has never traded has none.
        price: Option<String>,
    },
    Error {
        message: String,
        #[serde(default)]
        reason: String,
    },
    /// The feed may add types at any time.
    #[serde(other)]
    Other,
}

pub fn open() -> Result<()> {
    sockets::open(
        SOCKET,
        &settings::get("feed").context("the setting `feed` is missing")?,
        &[],
    )
}

/// One product to a message, since the feed ignores the whole of a message that names an unknown one.
fn order(kind: &str, product: &Product) -> Result<()> {
    sockets::send_json(
        SOCKET,
        &json!({"type": kind, "channels": [{"name": "ticker", "product_ids": [product]}]}),
    )
}

/// If the socket is not open, its opening will subscribe.
pub fn subscribe(product: &Product) -> Result<()> {
    order("subscribe", product)
}

/// Deletes a watch and stops its prices.
pub fn forget(watch: &Watch) -> Result<()> {
    watch.delete()?;
    match Watch::all()?.is_empty() {
        true => sockets::close(SOCKET, NORMAL_CLOSURE, ""),
        false => order("unsubscribe", &watch.product),
    }
}

#[on_start(feature = "ticker")]
fn start() -> Result<()> {
    // Another host may have used up the timer that would have saved what this one remembers.
    save_prices()?;
    open_if_needed()
}

fn open_if_needed() -> Result<()> {
    if Watch::all()?.is_empty() {
        Ok(())
    } else {
        open()
    }
}

#[on_socket(feature = "ticker")]
fn feed(activity: Activity) -> Result<()> {
    match activity {
        Activity::Opened => Watch::all()?
            .iter()
            .try_for_each(|watch| subscribe(&watch.product)),
        Activity::Closed { .. } => open_if_needed(),
        Activity::Message(message) => match message.json()? {
            Frame::Ticker {
                product_id,
                price: Some(price),
            } => {
                let number = price
                    .parse()
                    .ok()
                    .filter(|price: &f64| price.is_finite() && *price > 0.0);
                let number = number
                    .ok_or_else(|| Error::invalid(format!("`{price:.40}` is not a price")))?;
                Watch::tick(&Product::parse(&product_id)?, number)
            }
            Frame::Error { message, reason } => refused(&message, &reason),
            Frame::Ticker { .. } | Frame::Other => Ok(()),
        },
    }
}

/// A threshold on a product that the feed lacks would stay silent for ever, so the agent is told.
fn refused(message: &str, reason: &str) -> Result<()> {
    call::log(
        Level::Warning,
        format!("The feed says: {message}. {reason}"),
    );
    let named = [" is not a valid product", " is delisted"]
        .iter()
        .find_map(|ending| reason.strip_suffix(ending));
    let Some(product) = named.and_then(|name| Product::parse(name).ok()) else {
        return Ok(());
    };
    let Some(watch) = Watch::load(&product)? else {
        return Ok(());
    };
    forget(&watch)?;
    let levels: Vec<_> = watch
        .thresholds
        .iter()
        .map(|threshold| threshold.price.to_string())
        .collect();
    let text = format!(
        "The feed has no product {product}, so its thresholds were removed: {}",
        levels.join(", ")
    );
    events::push(
        Event::text(text)
            .tag("ticker:rejected")
            .tag(format!("ticker:product={product}")),
    )
}
