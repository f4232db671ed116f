//! Cosign's two kinds of signature (its specs/SIGNATURE_SPEC.md and specs/BUNDLE_SPEC.md).

use base64::{Engine as _, engine::general_purpose::STANDARD};
use oci_client::manifest::{OciDescriptor, OciManifest};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Fault, TrustedKeys,
    artifact::{self, MAX_DOCUMENT_BYTES},
    transport::Repository,
};

/// How many are looked at, of each kind.
const MAX_SIGNATURES: usize = 64;
const MAX_SIGNATURE_BYTES: u64 = 1 << 20;
const ANNOTATION: &str = "dev.cosignproject.cosign/signature";
const BUNDLE_TYPE: &str = "application/vnd.dev.sigstore.bundle";
const STATEMENT_TYPE: &str = "application/vnd.in-toto+json";
/// The same key may attest to a scan or a list of parts, which is no approval of the artifact.
const SIGNING: &str = "https://sigstore.dev/cosign/sign/v1";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Signature {
    format: Format,
    payload: String,
    /// The signature, in base64.
    value: String,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Format {
    /// A signature that is kept under the tag `sha256-HEX.sig`.
    SimpleSigning,
    /// An in-toto statement in a DSSE envelope, in a Sigstore bundle that refers to the artifact.
    Statement,
}

impl Signature {
    /// Whether a trusted key signed this very artifact.
    pub fn check(&self, digest: &str, trusted: &TrustedKeys) -> Result<(), Fault> {
        let payload = &self.payload;
        let message = match self.format {
            Format::SimpleSigning => payload.clone(),
            Format::Statement => {
                format!(
                    "DSSEv1 {} {STATEMENT_TYPE} {} {payload}",
                    STATEMENT_TYPE.len(),
                    payload.len()
                )
            }
        };
        if !STANDARD
            .decode(&self.value)
            .is_ok_and(|value| trusted.made(message.as_bytes(), &value))
        {
            return Err(Fault::Untrusted);
        }
        let claim: Value = serde_json::from_str(payload).unwrap_or_default();
        let is_for_this = match self.format {
            Format::SimpleSigning => {
                let (kind, image) = (&claim["critical"]["type"], &claim["critical"]["image"]);
                // The spec's example has a capital that cosign does not write.
                let names = |key: &str| image[key] == digest;
                kind == "cosign container image signature"
                    && (names("docker-manifest-digest") || names("Docker-manifest-digest"))
            }
            Format::Statement => {
                let hex = digest.trim_start_matches("sha256:");
                let mut subjects = claim["subject"].as_array().into_iter().flatten();
                claim["predicateType"] == SIGNING
                    && subjects.any(|subject| subject["digest"]["sha256"] == hex)
            }
        };
        if is_for_this {
            Ok(())
        } else {
            Err(Fault::Misplaced)
        }
    }
}

/// Goes through an artifact's signatures until one holds.
pub(super) struct Search<'a> {
    digest: &'a str,
    trusted: &'a TrustedKeys,
    /// The most telling reason so far.
    refusal: Fault,
}

impl<'a> Search<'a> {
    pub async fn run(
        repository: &mut Repository<'_>,
        digest: &'a str,
        trusted: &'a TrustedKeys,
    ) -> Result<Signature, Fault> {
        let reference = repository.reference;
        let unsigned = Fault::Unsigned(format!(
            "{}/{}@{digest}",
            reference.registry(),
            reference.repository()
        ));
        let mut search = Self {
            digest,
            trusted,
            refusal: unsigned,
        };
        if let Some(found) = search.under_tag(repository).await? {
            return Ok(found);
        }
        search
            .among_referrers(repository)
            .await?
            .ok_or(search.refusal)
    }

    async fn under_tag(
        &mut self,
        repository: &mut Repository<'_>,
    ) -> Result<Option<Signature>, Fault> {
        let layers = layers(
            repository,
            &format!("{}.sig", self.digest.replace(':', "-")),
        )
        .await?;
        // Cosign appends, so the newest are last.
        for layer in layers.iter().rev().take(MAX_SIGNATURES) {
            let Some(value) = layer
                .annotations
                .as_ref()
                .and_then(|all| all.get(ANNOTATION))
            else {
                continue;
            };
            let Some(payload) = text(repository, layer).await? else {
                continue;
            };
            let signature = Signature {
                format: Format::SimpleSigning,
                payload,
                value: value.clone(),
            };
            if self.holds(&signature) {
                return Ok(Some(signature));
            }
        }
        Ok(None)
    }

    async fn among_referrers(
        &mut self,
        repository: &mut Repository<'_>,
    ) -> Result<Option<Signature>, Fault> {
        // A registry without the referrers API keeps the same index under a tag (distribution spec
        // 1.1).
        let listed = repository
            .get(
                &format!("referrers/{}", self.digest),
                MAX_DOCUMENT_BYTES,
                None,
            )
            .await;
        let index = match if_usable(listed)? {
            Some(index) => Some(index),
            None => if_usable(repository.manifest(&self.digest.replace(':', "-")).await)?,
        };
        let Some(Ok(OciManifest::ImageIndex(index))) = index.as_deref().map(artifact::parse) else {
            return Ok(None);
        };
        // Not chosen by `artifactType`, which cosign gets wrong in the index under the tag.
        let referrers = index
            .manifests
            .iter()
            .rev()
            .filter(|entry| artifact::hex_of(&entry.digest).is_some());
        for referrer in referrers.take(MAX_SIGNATURES).collect::<Vec<_>>() {
            let layers = layers(repository, &referrer.digest).await?;
            let Some(layer) = layers
                .first()
                .filter(|layer| layer.media_type.starts_with(BUNDLE_TYPE))
            else {
                continue;
            };
            let signature = text(repository, layer)
                .await?
                .and_then(|bundle| from_bundle(&bundle));
            if let Some(signature) = signature.filter(|signature| self.holds(signature)) {
                return Ok(Some(signature));
            }
        }
        Ok(None)
    }

    fn holds(&mut self, signature: &Signature) -> bool {
        let Err(fault) = signature.check(self.digest, self.trusted) else {
            return true;
        };
        if !matches!(self.refusal, Fault::Misplaced) {
            self.refusal = fault;
        }
        false
    }
}

/// A bundle's envelope has exactly one signature.
fn from_bundle(bundle: &str) -> Option<Signature> {
    let envelope = &serde_json::from_str::<Value>(bundle).ok()?["dsseEnvelope"];
    let payload = String::from_utf8(STANDARD.decode(envelope["payload"].as_str()?).ok()?).ok()?;
    Some(Signature {
        format: Format::Statement,
        payload,
        value: envelope["signatures"][0]["sig"].as_str()?.into(),
    })
}

async fn layers(
    repository: &mut Repository<'_>,
    version: &str,
) -> Result<Vec<OciDescriptor>, Fault> {
    Ok(
        match if_usable(repository.manifest(version).await)?
            .as_deref()
            .map(artifact::parse)
        {
            Some(Ok(OciManifest::Image(image))) => image.layers,
            _ => Vec::new(),
        },
    )
}

async fn text(
    repository: &mut Repository<'_>,
    layer: &OciDescriptor,
) -> Result<Option<String>, Fault> {
    let bytes = if_usable(repository.blob(layer, MAX_SIGNATURE_BYTES, None).await)?;
    Ok(bytes.and_then(|bytes| String::from_utf8(bytes).ok()))
}

/// A signature that is missing or broken proves nothing, but must not hide a good one beside it.
fn if_usable(fetched: Result<Vec<u8>, Fault>) -> Result<Option<Vec<u8>>, Fault> {
    match fetched {
        Err(fault @ Fault::Unreachable(_)) => Err(fault),
        other => Ok(other.ok()),
    }
}
