//! The channels that a subscriber's server has registered with the host. They are stored, since
//! their messages may wait for longer than that server runs.

use std::collections::BTreeMap;

use vivarium_protocol::json::{self, Object};
use vivarium_sandbox::Topic;
use vivarium_store::{Error, HOST_ACTOR, Result, Scope, SubscriberId, Transaction};

const MAX_CHANNELS: usize = 4096;
/// How often a change is tried while another server of the subscriber makes changes too.
const ATTEMPTS: usize = 8;

/// The descriptors of channels, by their ids.
pub(crate) type Descriptors = BTreeMap<String, Object>;

/// The name under which the host keeps a server running until a deployment's first subscriber.
pub(crate) fn stand_in() -> SubscriberId {
    SubscriberId {
        identity: HOST_ACTOR.into(),
        name: String::new(),
    }
}

pub(crate) struct ServerChannels {
    bucket: String,
}

impl ServerChannels {
    pub fn of(subscriber: &SubscriberId) -> Self {
        Self {
            bucket: subscriber.channel_bucket(),
        }
    }

    /// A subscriber's channels, with those on which messages from before it came may be waiting.
    pub async fn shown_to(
        subscriber: &SubscriberId,
        transaction: &mut Transaction,
    ) -> Result<Descriptors> {
        let mut shown = Self::of(&stand_in()).all(transaction).await?;
        shown.extend(Self::of(subscriber).all(transaction).await?);
        Ok(shown)
    }

    pub async fn clear(&self, scope: &Scope) -> Result<()> {
        self.change(scope, &Descriptors::new(), |_| true).await
    }

    pub async fn has(&self, transaction: &mut Transaction, id: &str) -> Result<bool> {
        match transaction.get(&self.bucket, id).await {
            Err(Error::Invalid(_) | Error::Limit(_)) => Ok(false),
            found => Ok(found?.is_some()),
        }
    }

    async fn all(&self, transaction: &mut Transaction) -> Result<Descriptors> {
        let (mut all, mut after) = (Descriptors::new(), None);
        loop {
            let scanning = transaction.scan(&self.bucket, "", after.as_deref(), usize::MAX);
            let page = scanning.await?;
            let Some((last, _)) = page.last() else {
                return Ok(all);
            };
            after = Some(last.clone());
            for (id, stored) in page {
                all.extend(serde_json::from_slice(&stored).ok().map(|it| (id, it)));
            }
        }
    }

    /// Stores these channels, and removes the others that `is_removed` picks.
    pub async fn change(
        &self,
        scope: &Scope,
        new: &Descriptors,
        is_removed: impl Fn(&str) -> bool,
    ) -> Result<()> {
        for _ in 0..ATTEMPTS {
            match self.try_change(scope, new, &is_removed).await {
                Err(Error::Conflict) => {}
                outcome => return outcome,
            }
        }
        Err(Error::Conflict)
    }

    async fn try_change(
        &self,
        scope: &Scope,
        new: &Descriptors,
        is_removed: &impl Fn(&str) -> bool,
    ) -> Result<()> {
        let mut transaction = scope.begin();
        let old = self.all(&mut transaction).await?;
        let mut count = new.len();
        for id in old.keys().filter(|id| !new.contains_key(*id)) {
            if is_removed(id) {
                transaction.delete(&self.bucket, id)?;
            } else {
                count += 1;
            }
        }
        if count > MAX_CHANNELS {
            let why = format!("a server has at most {MAX_CHANNELS} channels");
            return Err(Error::Invalid(why));
        }
        for (id, descriptor) in new {
            if old.get(id) != Some(descriptor) {
                transaction.set(&self.bucket, id, json::to_string(descriptor).into())?;
            }
        }
        if transaction.has_writes() {
            Topic::Channels.touch(&mut transaction)?;
        }
        transaction.commit().await
    }
}
