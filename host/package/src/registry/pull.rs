//! From a reference to a plugin, by way of the cache.

use super::{
    Fault, Fetcher, Loaded, Origin, Reference, TrustedKeys,
    artifact::{self, MAX_DOCUMENT_BYTES, Part},
    cache::Cache,
    signature::Search,
    transport::{Purpose, Repository},
};
use crate::{MAX_PLUGIN_BYTES, Plugin};

pub(super) async fn pull(
    fetcher: &Fetcher,
    reference: &Reference,
    trusted: &TrustedKeys,
) -> Result<Loaded, Fault> {
    let cache = Cache::within(fetcher.cache.as_deref());
    let cached =
        |digest: &str| from_cache(&cache, digest, trusted).map(|bytes| (digest.to_owned(), bytes));
    let (digest, bytes) = match reference.digest().and_then(cached) {
        Some(found) => found,
        None => match download(fetcher, &cache, reference, trusted).await {
            Err(fault @ Fault::Unreachable(_)) => {
                let Some(found) = cache.tagged(reference).and_then(|digest| cached(&digest)) else {
                    return Err(fault);
                };
                let cause = fault.to_string();
                tracing::warn!(
                    "Using the cached copy of {reference}: {}",
                    vivarium_protocol::Printable::line(&cause)
                );
                found
            }
            other => other?,
        },
    };
    let plugin = Plugin::labelled(bytes, reference.label()).map_err(Fault::Plugin)?;
    Ok(Loaded {
        plugin,
        origin: Some(Origin {
            reference: reference.clone(),
            digest,
            signed: !trusted.is_empty(),
        }),
    })
}

fn from_cache(cache: &Cache, digest: &str, trusted: &TrustedKeys) -> Option<Vec<u8>> {
    if !trusted.is_empty() {
        cache
            .signatures(digest)
            .iter()
            .find(|signature| signature.check(digest, trusted).is_ok())?;
    }
    let next = |digest: &str| artifact::next_part(&cache.content(digest, MAX_DOCUMENT_BYTES)?).ok();
    let part = match next(digest)? {
        Part::Manifest(inner) => next(&inner)?,
        component => component,
    };
    let Part::Component(layer) = part else {
        return None;
    };
    cache.content(&layer.digest, MAX_PLUGIN_BYTES)
}

/// The signature is checked before anything that the manifest names is fetched.
async fn download(
    fetcher: &Fetcher,
    cache: &Cache,
    reference: &Reference,
    trusted: &TrustedKeys,
) -> Result<(String, Vec<u8>), Fault> {
    let mut repository = Repository::open(fetcher, reference, Purpose::Pull).await?;
    let manifest = repository.manifest(reference.version()).await?;
    let digest = artifact::digest_of(&manifest);
    if !trusted.is_empty() {
        let found = Search::run(&mut repository, &digest, trusted).await;
        if !matches!(found, Err(Fault::Unreachable(_))) {
            // What these keys once signed is forgotten, so that a withdrawn signature does not live
            // on offline.
            let mut kept = cache.signatures(&digest);
            kept.retain(|signature| signature.check(&digest, trusted).is_err());
            kept.extend(found.as_ref().ok().cloned());
            cache.keep_signatures(&digest, &kept);
        }
        found?;
    }
    cache.keep_content(&digest, &manifest);

    let mut part = artifact::next_part(&manifest)?;
    if let Part::Manifest(inner) = &part {
        let manifest = repository
            .by_digest("manifests", inner, MAX_DOCUMENT_BYTES, None)
            .await?;
        cache.keep_content(inner, &manifest);
        part = artifact::next_part(&manifest)?;
    }
    let Part::Component(layer) = part else {
        return Err(Fault::NotWasm("an index of indexes".into()));
    };
    let bytes = match cache.content(&layer.digest, MAX_PLUGIN_BYTES) {
        Some(bytes) => bytes,
        None => {
            let bytes = repository
                .blob(&layer, MAX_PLUGIN_BYTES, fetcher.progress.as_ref())
                .await?;
            cache.keep_content(&layer.digest, &bytes);
            bytes
        }
    };
    if reference.digest().is_none() {
        cache.keep_tag(reference, &digest);
    }
    Ok((digest, bytes))
}
