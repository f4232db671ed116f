//! Manifests, in the CNCF's Wasm OCI artifact layout.

use oci_client::manifest::{OciDescriptor, OciImageManifest, OciManifest};
use vivarium_protocol::Digest;

use super::Fault;

/// What the distribution spec asks every registry and client to accept. It bounds all but the
/// plugin itself.
pub(super) const MAX_DOCUMENT_BYTES: u64 = 4 << 20;
pub(super) const CONFIG_TYPE: &str = "application/vnd.wasm.config.v0+json";
pub(super) const LAYER_TYPE: &str = "application/wasm";

/// Returns the digest of some bytes, as registries spell it.
pub(super) fn digest_of(bytes: &[u8]) -> String {
    format!("sha256:{}", Digest::of(bytes).to_hex())
}

/// A digest comes from a registry and goes into paths and addresses, so it must pass this first.
pub(super) fn hex_of(digest: &str) -> Option<&str> {
    let hex = digest.strip_prefix("sha256:")?;
    (hex.len() == 64
        && hex
            .bytes()
            .all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f')))
    .then_some(hex)
}

pub(super) fn parse(bytes: &[u8]) -> Result<OciManifest, Fault> {
    serde_json::from_slice(bytes)
        .map_err(|_| Fault::BadAnswer("with something that is not an OCI manifest".into()))
}

/// What a manifest leads to.
pub(super) enum Part {
    Component(OciDescriptor),
    /// An index's entry for the `wasm` architecture, by digest.
    Manifest(String),
}

pub(super) fn next_part(manifest: &[u8]) -> Result<Part, Fault> {
    match parse(manifest)? {
        OciManifest::Image(image) => component(image).map(Part::Component),
        OciManifest::ImageIndex(index) => {
            let is_wasm = |architecture: String| architecture == "wasm";
            let mut entries = index.manifests.into_iter();
            let found = entries.find(|entry| {
                entry
                    .platform
                    .as_ref()
                    .is_some_and(|on| is_wasm(on.architecture.to_string()))
            });
            found
                .map(|entry| Part::Manifest(entry.digest))
                .ok_or(Fault::NotWasm("images for other platforms".into()))
        }
    }
}

/// The first Wasm layer is the entry point. Older tools give it types that end in `+wasm`.
fn component(image: OciImageManifest) -> Result<OciDescriptor, Fault> {
    let is_wasm = |layer: &&OciDescriptor| {
        layer.media_type == LAYER_TYPE || layer.media_type.ends_with("+wasm")
    };
    image.layers.iter().find(is_wasm).cloned().ok_or_else(|| {
        let types: std::collections::BTreeSet<_> = image
            .layers
            .iter()
            .map(|layer| &*layer.media_type)
            .collect();
        Fault::NotWasm(Vec::from_iter(types).join(", "))
    })
}
