//! Where a server's first answers are stored: one set for each of the last few ways in which it was
//! started.

use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};
use vivarium_policy::Permit;
use vivarium_protocol::{Digest, json};
use vivarium_store::{Result, Scope};

use crate::{
    deployment::{Context, Release},
    members::{Members, member, set_member},
};

const INDEX: &str = "answers";
/// The member of a set that says whose it is, since its place may have been given away.
const KEY: &str = "key";
const PLACES: usize = 8;
/// A larger answer is asked of the server each time.
const MAX_BYTES: usize = 2 << 20;

/// The key of the set in each place, and how many places have been given out.
#[derive(Default, Serialize, Deserialize)]
struct Index {
    keys: [Option<Digest>; PLACES],
    given: usize,
}

/// Names everything that a server's first answers can depend on.
pub(in crate::backend::relay) fn key(
    context: &Context,
    release: &Release,
    permit: &Permit,
    client: &Value,
) -> Digest {
    let (policy, secrets) = (permit.offer().policy(), context.sandbox.secrets());
    let values: Vec<_> = policy.secrets.iter().map(|it| secrets.expose(it)).collect();
    // Two bytes show that a secret has changed, and are too few to find out a weak one by.
    let of_secrets = &Digest::of(json::to_string(&values).as_bytes()).to_hex()[..4];
    let parts = (
        release.digest,
        policy,
        permit.environment(),
        of_secrets,
        client,
    );
    let feature_sets: Vec<_> = permit.feature_sets().collect();
    Digest::of(format!("{parts:?} {feature_sets:?}").as_bytes())
}

fn parse<T: Default + serde::de::DeserializeOwned>(stored: Option<&Vec<u8>>) -> T {
    let parsed = stored.and_then(|bytes| serde_json::from_slice(bytes).ok());
    parsed.unwrap_or_default()
}

impl Index {
    fn find(&self, key: Digest) -> Option<String> {
        let place = self.keys.iter().position(|it| *it == Some(key))?;
        Some(format!("{INDEX}/{place}"))
    }
}

/// The set with this key, which is empty if there is none.
pub(super) async fn read(scope: &Scope, key: Digest) -> Result<Members> {
    let index: Index = parse(scope.kept(INDEX).await?.as_ref());
    match index.find(key) {
        Some(place) => Ok(own_set(scope.kept(&place).await?.as_ref(), key)),
        None => Ok(Members::new()),
    }
}

fn own_set(stored: Option<&Vec<u8>>, key: Digest) -> Members {
    let set: Members = parse(stored);
    if member(&set, KEY) == Some(key) {
        set
    } else {
        Members::new()
    }
}

/// Sets or removes one answer of a set. Returns whether the set now has it.
pub(super) async fn write(
    scope: &Scope,
    key: Digest,
    part: &str,
    answer: Option<&RawValue>,
) -> Result<bool> {
    let answer = answer.filter(|it| it.get().len() <= MAX_BYTES);
    loop {
        let stored = scope.kept(INDEX).await?;
        let mut index: Index = parse(stored.as_ref());
        let Some(place) = index.find(key) else {
            if answer.is_none() {
                return Ok(false);
            }
            index.keys[index.given % PLACES] = Some(key);
            index.given = index.given.wrapping_add(1);
            let index = json::to_string(&index).into();
            scope.swap_kept(INDEX, stored, index).await?;
            continue;
        };
        let stored = scope.kept(&place).await?;
        let mut set = own_set(stored.as_ref(), key);
        set_member(&mut set, KEY, key);
        match answer {
            Some(answer) => set.insert(part.into(), answer.to_owned()),
            None => set.remove(part),
        };
        let set = json::to_string(&set).into();
        if scope.swap_kept(&place, stored, set).await? {
            return Ok(answer.is_some());
        }
    }
}
