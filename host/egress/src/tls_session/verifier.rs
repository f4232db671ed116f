//! Checks a server's certificate as far as a guest asks, and remembers what a full check would say.

use std::sync::{Arc, OnceLock};

use rustls::{
    CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{
        WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
        verify_tls13_signature_with_raw_key,
    },
    pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime},
    server::ParsedCertificate,
};

use super::Verification;

#[derive(Debug)]
pub(super) struct Verifier {
    verification: Verification,
    stores: Vec<Arc<RootCertStore>>,
    /// The guest's own roots, as it gave them.
    given: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
    distrust: OnceLock<String>,
}

impl Verifier {
    pub fn new(
        verification: Verification,
        system: Option<Arc<RootCertStore>>,
        given: Vec<CertificateDer<'static>>,
        algorithms: WebPkiSupportedAlgorithms,
    ) -> Self {
        let mut own = RootCertStore::empty();
        own.add_parsable_certificates(given.iter().cloned());
        Self {
            verification,
            stores: system.into_iter().chain([own.into()]).collect(),
            given,
            algorithms,
            distrust: OnceLock::new(),
        }
    }

    pub fn distrust(&self) -> Option<String> {
        self.distrust.get().cloned()
    }

    fn check_chain(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<(), Error> {
        let parsed = ParsedCertificate::try_from(certificate)?;
        let algorithms = self.algorithms.all;
        let mut outcome = Ok(());
        for roots in &self.stores {
            outcome =
                verify_server_cert_signed_by_trust_anchor(&parsed, roots, chain, now, algorithms);
            match outcome {
                Ok(()) => break,
                // `openssl req -x509` marks a server's own certificate as an authority, which webpki
                // refuses after it has checked the dates. OpenSSL takes one that is itself a root.
                Err(Error::InvalidCertificate(CertificateError::Other(_)))
                    if self.given.iter().any(|root| root == certificate) =>
                {
                    return Ok(());
                }
                Err(_) => {}
            }
        }
        outcome
    }
}

/// The key of an X.509 version 1 certificate, which webpki reads only as a root.
fn key_of_old(certificate: &CertificateDer<'_>) -> Option<SubjectPublicKeyInfoDer<'static>> {
    const SEQUENCE: u8 = 0x30;
    if ParsedCertificate::try_from(certificate).is_ok() {
        return None;
    }
    let mut store = RootCertStore::empty();
    store.add(certificate.clone()).ok()?;
    let contents = &store.roots.first()?.subject_public_key_info;
    let head = match u16::try_from(contents.len()).ok()?.to_be_bytes() {
        [0, short @ ..0x80] => vec![SEQUENCE, short],
        [0, low] => vec![SEQUENCE, 0x81, low],
        [high, low] => vec![SEQUENCE, 0x82, high, low],
    };
    Some([&head[..], contents].concat().into())
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let chained = self.check_chain(certificate, chain, now);
        let whole = chained
            .clone()
            .and_then(|()| verify_server_name(&certificate.try_into()?, name));
        if let Err(error) = &whole {
            self.distrust.get_or_init(|| error.to_string());
        }
        match self.verification {
            Verification::Full => whole?,
            Verification::Chain => chained?,
            Verification::None => {}
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = &self.algorithms;
        match key_of_old(certificate) {
            Some(key) => verify_tls13_signature_with_raw_key(message, &key, signature, algorithms),
            None => verify_tls12_signature(message, certificate, signature, algorithms),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = &self.algorithms;
        match key_of_old(certificate) {
            Some(key) => verify_tls13_signature_with_raw_key(message, &key, signature, algorithms),
            None => verify_tls13_signature(message, certificate, signature, algorithms),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
