//! A plugin as an artifact in the CNCF's Wasm layout.

use bytes::Bytes;
use oci_client::manifest::OCI_IMAGE_MEDIA_TYPE;
use serde_json::{Value, json};
use wasmparser::{Parser, Payload};

use super::{
    Fault, Fetcher, Reference,
    artifact::{CONFIG_TYPE, LAYER_TYPE, digest_of},
    transport::{Purpose, Repository},
};
use crate::Plugin;

/// Gives the artifact's digest.
pub(super) async fn push(
    fetcher: &Fetcher,
    plugin: &Plugin,
    bytes: Vec<u8>,
    reference: &Reference,
) -> Result<String, Fault> {
    if reference.digest().is_some() {
        return Err(Fault::PushToDigest);
    }
    let about = &plugin.manifest;
    let (component, component_digest) = (
        Bytes::from(bytes),
        format!("sha256:{}", plugin.digest.to_hex()),
    );
    let config = json!({
        // The layout's readers need a date, and the real one would change the digest at every push.
        "created": "1970-01-01T00:00:00Z",
        "architecture": "wasm",
        "os": "wasip2",
        "layerDigests": [component_digest],
        "component": world(&component),
    });
    let config = Bytes::from(config.to_string());
    let config_digest = digest_of(&config);
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": OCI_IMAGE_MEDIA_TYPE,
        "config": {"mediaType": CONFIG_TYPE, "digest": config_digest, "size": config.len()},
        "layers": [{
            "mediaType": LAYER_TYPE,
            "digest": component_digest,
            "size": component.len(),
            "annotations": {"org.opencontainers.image.title": format!("{}.wasm", about.name)},
        }],
        "annotations": {
            "org.opencontainers.image.version": about.version,
            "org.opencontainers.image.description": about.description,
        },
    });
    let manifest = Bytes::from(manifest.to_string());

    let mut repository = Repository::open(fetcher, reference, Purpose::Push).await?;
    repository
        .put_blob(&component_digest, component, fetcher.progress.as_ref())
        .await?;
    repository.put_blob(&config_digest, config, None).await?;
    repository
        .put_manifest(reference.version(), manifest.clone())
        .await?;
    Ok(digest_of(&manifest))
}

/// The names of the outermost component's imports and exports.
fn world(component: &[u8]) -> Value {
    let (mut imports, mut exports, mut depth) = (Vec::new(), Vec::new(), 0);
    for payload in Parser::new(0).parse_all(component).map_while(Result::ok) {
        match payload {
            Payload::Version { .. } => depth += 1,
            Payload::End(_) => depth -= 1,
            Payload::ComponentImportSection(section) if depth == 1 => {
                imports.extend(
                    section
                        .into_iter()
                        .map_while(Result::ok)
                        .map(|import| import.name.name),
                );
            }
            Payload::ComponentExportSection(section) if depth == 1 => {
                exports.extend(
                    section
                        .into_iter()
                        .map_while(Result::ok)
                        .map(|export| export.name.name),
                );
            }
            _ => {}
        }
    }
    json!({"exports": exports, "imports": imports})
}
