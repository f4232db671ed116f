use vivarium_policy::{Offering, Surface};
use vivarium_protocol::{Digest, json};
use vivarium_store::{Result, Transaction};

use super::offering::offering;
use crate::{
    Failure,
    bindings::{changes, offering as wit},
    guest::Guest,
};

const EDITIONS: &str = "vivarium/editions";
const OFFERINGS: &str = "vivarium/offering";
const MAX_OFFERING_BYTES: usize = 1 << 20;

/// Something that agents may follow. The store holds a value for it that changes whenever it does.
pub enum Topic<'a> {
    Channels,
    Offering,
    ResourceList,
    Resource(&'a str),
}

impl Topic<'_> {
    fn key(&self) -> String {
        match self {
            Self::Channels => "channels".into(),
            Self::Offering => "offering".into(),
            Self::ResourceList => "resources".into(),
            // There is a fixed number of keys, however many resources come and go. Two that share
            // one cost a spare notification.
            Self::Resource(uri) => format!("{:.4}", Digest::of(uri.as_bytes()).to_hex()),
        }
    }

    pub async fn edition(&self, transaction: &mut Transaction) -> Result<Option<Vec<u8>>> {
        transaction.get(EDITIONS, &self.key()).await
    }

    /// Marks the topic as changed. This reads nothing, so it causes no conflict.
    pub fn touch(&self, transaction: &mut Transaction) -> Result<()> {
        transaction.announce(vivarium_store::ChangeTopic::Offering);
        transaction.set(EDITIONS, &self.key(), vivarium_store::random_id().into())
    }
}

/// Returns what the plugin with this digest has put in place of its own description, if anything.
pub async fn replaced_offering(
    transaction: &mut Transaction,
    plugin: Digest,
) -> Result<Option<Offering>> {
    let stored = transaction
        .get(OFFERINGS, "")
        .await?
        .and_then(|stored| serde_json::from_slice::<(String, Offering)>(&stored).ok());
    Ok(stored
        .filter(|(author, _)| *author == plugin.to_string())
        .map(|(_, offering)| offering))
}

impl changes::Host for Guest {
    fn resource_updated(&mut self, uri: String) -> Result<(), Failure> {
        Ok(Topic::Resource(&uri).touch(&mut self.call().transaction)?)
    }

    fn resource_list_changed(&mut self) -> Result<(), Failure> {
        Ok(Topic::ResourceList.touch(&mut self.call().transaction)?)
    }

    fn replace_offering(
        &mut self,
        tools: Vec<wit::Tool>,
        prompts: Vec<wit::Prompt>,
        resources: Vec<wit::ResourceEntry>,
        templates: Vec<wit::Template>,
    ) -> Result<(), Failure> {
        let permit = self.call().permit.clone();
        permit
            .require_dynamic()
            .map_err(|denial| self.refuse(denial))?;
        let surface = Surface {
            offering: offering(tools, prompts, resources, templates)?,
            handlers: self.surface.handlers.clone(),
            ..Surface::default()
        };
        surface
            .check(permit.offer().declared())
            .map_err(Failure::invalid)?;
        let stored = json::to_string(&(self.digest.to_string(), surface.offering));
        if stored.len() > MAX_OFFERING_BYTES {
            return Err(Failure::invalid(format!(
                "An offering has at most {MAX_OFFERING_BYTES} bytes"
            )));
        }
        let transaction = &mut self.call().transaction;
        transaction.set(OFFERINGS, "", stored.into())?;
        Ok(Topic::Offering.touch(transaction)?)
    }
}
