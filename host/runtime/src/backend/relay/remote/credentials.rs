//! What the policy adds to each request for a remote server. It holds only placeholders, which
//! egress swaps as it does a guest's.

use url::Url;
use vivarium_egress::Secrets;
use vivarium_policy::{Policy, SecretLocation};
use vivarium_protocol::RpcError;

#[derive(Default)]
pub(super) struct Credentials {
    pub headers: Vec<(String, Vec<u8>)>,
    query: Vec<(String, String)>,
    /// Whether the host can obtain another token when the server refuses one.
    pub can_renew: bool,
}

impl Credentials {
    pub fn of(policy: &Policy, secrets: &Secrets) -> Result<Self, RpcError> {
        let mut credentials = Self::default();
        for (name, value) in &policy.headers {
            let header = (name.to_string(), value.as_bytes().into());
            credentials.headers.push(header);
        }
        let mut tokens = Vec::new();
        for name in &policy.secrets {
            let given = policy.secret_places.iter().filter(|it| it.secret == *name);
            let mut places: Vec<_> = given.map(|it| it.place.clone()).collect();
            if places.is_empty() {
                places.push(SecretLocation::Header("authorization".into()));
            }
            credentials.can_renew |= secrets.is_grant(name);
            let placeholder = Secrets::placeholder(name);
            for place in places {
                match place {
                    SecretLocation::Header(header) if header == "authorization" => {
                        // A value such as `Basic …` names its own scheme.
                        let has_scheme = !secrets.is_grant(name)
                            && secrets.expose(name).is_some_and(|it| it.contains(' '));
                        let scheme = if has_scheme { "" } else { "Bearer " };
                        let value = format!("{scheme}{placeholder}");
                        credentials.headers.push((header, value.into()));
                        tokens.push(&**name);
                    }
                    SecretLocation::Header(header) => {
                        let value = placeholder.clone().into();
                        credentials.headers.push((header, value));
                    }
                    SecretLocation::Query(key) => {
                        credentials.query.push((key, placeholder.clone()));
                    }
                    // An offer for a remote server has no other place.
                    _ => {}
                }
            }
        }
        if let [first, second, ..] = tokens[..] {
            return Err(RpcError::internal(format!(
                "The secrets {first} and {second} would both go in the header Authorization. Give \
                 one another place: --secret-in {second}=header:NAME"
            )));
        }
        Ok(credentials)
    }

    /// The URL with the secrets that go in its query. One that the server itself wrote may have
    /// them already.
    pub fn added_to(&self, url: &Url) -> Url {
        let mut whole = url.clone();
        for (key, placeholder) in &self.query {
            if url.query_pairs().all(|(given, _)| given != **key) {
                whole.query_pairs_mut().append_pair(key, placeholder);
            }
        }
        whole
    }
}
