//! A deployment's delivery, as `deploy` changes it and `deployment show` prints it.

use anyhow::{Context as _, Result, ensure};
use reqwest::Method;
use vivarium_control::{Deliver, DeliveryView, DeploymentView};
use vivarium_server::{paths::working_folder, secrets};

use super::client::{Client, QualifiedName};
use crate::flags::{DeliverFlags, policy::replace_list};

#[derive(clap::Args, Default, PartialEq)]
#[command(mut_args(reword_for_tenant))]
pub struct TenantDeliverFlags {
    #[command(flatten)]
    shared: DeliverFlags,
    /// Also send the events that are for this token or user alone, or with * for any [default: you]
    #[arg(long, value_name = "NAME", help_heading = "Delivery")]
    deliver_caller: Vec<String>,
}

fn reword_for_tenant(flag: clap::Arg) -> clap::Arg {
    match flag.get_id().as_str() {
        "deliver" => flag.help(
            "Send each event to this URL as a signed POST, within the tenant's ceiling. An empty \
             value stops that, and drops the backlog",
        ),
        _ => flag,
    }
}

pub enum DeliveryChange {
    Set(Deliver),
    Remove,
}

impl TenantDeliverFlags {
    /// Reads the secret, and finds any mistake in the flags. Gives None if none was given.
    pub fn change(&self) -> Result<Option<DeliveryChange>> {
        if *self == Self::default() {
            return Ok(None);
        }
        let list = |given: &[String]| {
            let mut list = Vec::new();
            replace_list(&mut list, given);
            (!given.is_empty()).then_some(list)
        };
        let secret = self.shared.deliver_secret.as_ref();
        let secret = secret.map(|source| secrets::read(source, working_folder()));
        let deliver = Deliver {
            url: self.shared.deliver.clone(),
            secret: secret.transpose().context("--deliver-secret")?,
            tags: list(&self.shared.deliver_tag),
            callers: list(&self.deliver_caller),
        };
        if deliver.url.as_deref() == Some("") {
            // An unset shell variable must not drop a backlog in place of changing its URL.
            ensure!(
                deliver.secret.is_none() && deliver.tags.is_none() && deliver.callers.is_none(),
                "an empty --deliver removes the delivery, so it goes with no other --deliver flag"
            );
            return Ok(Some(DeliveryChange::Remove));
        }
        deliver.check().context("cannot deliver")?;
        Ok(Some(DeliveryChange::Set(deliver)))
    }
}

impl DeliveryChange {
    /// Makes the change, and brings `view` up to date.
    pub async fn send(
        &self,
        client: &Client,
        place: &QualifiedName,
        view: &mut DeploymentView,
    ) -> Result<()> {
        let path = format!("{}/delivery", place.path());
        match self {
            Self::Set(deliver) => {
                view.delivery = Some(client.send_json(Method::PUT, &path, deliver).await?);
            }
            Self::Remove if view.delivery.take().is_some() => {
                client.send_empty(Method::DELETE, &path).await?;
            }
            Self::Remove => {}
        }
        Ok(())
    }
}

pub fn fields(view: &DeliveryView) -> Vec<(&'static str, Vec<String>)> {
    let mut audience = vec!["everyone".to_owned()];
    audience.extend(view.callers.iter().map(|caller| match caller.as_str() {
        "*" => "each caller".to_owned(),
        name => name.to_owned(),
    }));
    let mut backlog = vec![format!("{} waiting", view.waiting)];
    for (count, fate) in [(view.skipped, "skipped"), (view.expired, "lost")] {
        backlog.extend((count > 0).then(|| format!("{count} {fate}")));
    }
    let error = view.last_error.as_ref().zip(view.last_error_at.as_ref());
    let failing = view.failing_since.iter();
    vec![
        ("Delivers", vec![view.url.clone()]),
        ("Events for", audience),
        ("Tagged", view.tags.clone()),
        ("Backlog", backlog),
        ("Last sent", Vec::from_iter(view.delivered_at.clone())),
        ("Failing", failing.map(|at| format!("since {at}")).collect()),
        (
            "Last error",
            Vec::from_iter(error.map(|(error, at)| format!("{error} ({at})"))),
        ),
        ("Withheld", Vec::from_iter(view.withheld.clone())),
    ]
}
