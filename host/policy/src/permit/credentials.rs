//! The checks for a secret that goes in a body, signs a request, or is traded for tokens.

use super::Permit;
use crate::{Denial, Destination, Name, Risk, SecretLocation, offer::quoted};

impl Permit {
    /// Each place that is declared for this destination, with its secret.
    fn places_at(
        &self,
        destination: &Destination,
    ) -> impl Iterator<Item = (&Name, &SecretLocation)> {
        self.secrets()
            .filter(|secret| secret.to.iter().any(|rule| rule.matches(destination)))
            .flat_map(|secret| secret.places.iter().map(|place| (&secret.name, place)))
    }

    /// Each secret that is declared for a JSON field at this destination, with the field's dotted
    /// path.
    pub fn secret_fields(&self, destination: &Destination) -> impl Iterator<Item = (&Name, &str)> {
        self.places_at(destination)
            .filter_map(|(name, place)| match place {
                SecretLocation::Json(path) => Some((name, path.as_str())),
                _ => None,
            })
    }

    /// The same for the fields of a form.
    pub fn secret_form_fields(
        &self,
        destination: &Destination,
    ) -> impl Iterator<Item = (&Name, &str)> {
        self.places_at(destination)
            .filter_map(|(name, place)| match place {
                SecretLocation::Form(field) => Some((name, field.as_str())),
                _ => None,
            })
    }

    /// The secret that signs requests to this destination, if one does.
    pub fn signer_at(&self, destination: &Destination) -> Result<Option<&Name>, Denial> {
        let mut places = self.places_at(destination);
        let Some((name, place)) = places.find(|(_, place)| **place == SecretLocation::SigV4) else {
            return Ok(None);
        };
        self.require_secret_at(name, destination, place)?;
        Ok(Some(name))
    }

    /// Checks where the host would trade a secret's grant for a token. Only the policy decides,
    /// since the plugin neither chooses that address nor hears its answer.
    pub fn require_token_endpoint(
        &self,
        secret: &str,
        destination: &Destination,
    ) -> Result<(), Denial> {
        let policy = &self.offer.policy;
        let deny = |reason, flag| {
            let action = format!("get a token for the secret {secret} from {destination}");
            Err(self.deny(action, reason, Some(flag)))
        };
        if !policy.net.iter().any(|rule| rule.matches(destination)) {
            return deny(
                "The policy does not allow it",
                format!("--net {}", quoted(destination)),
            );
        }
        if !destination.has_tls() && !policy.risks.contains(&Risk::PlainHttpSecrets) {
            let flag = format!("--allow {}", Risk::PlainHttpSecrets);
            return deny("Plain HTTP would show the grant to the network", flag);
        }
        let address = destination.literal();
        address.map_or(Ok(()), |it| self.require_address(destination, it))
    }
}
