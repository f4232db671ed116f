use std::fmt::Display;

/// Why a plugin could not be loaded or pushed. The message holds the whole cause, so there is no
/// `source`.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(transparent)]
    File(#[from] crate::Error),
    #[error("{subject}: {fault}")]
    Registry { subject: String, fault: Fault },
}

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error(
        "{0}\n  Write oci://REGISTRY/REPOSITORY:TAG or oci://REGISTRY/REPOSITORY@sha256:HEX, with the repository in lower case."
    )]
    BadReference(String),
    #[error("a push needs a tag, not a digest")]
    PushToDigest,
    /// The only fault that the cache can stand in for.
    #[error("cannot reach the registry: {0}")]
    Unreachable(String),
    #[error("the registry refused access {0}")]
    Denied(String),
    #[error(
        "the registry has no such artifact\n  Check the repository and the tag. Some registries also say this until you run `docker login`."
    )]
    NotFound,
    #[error("the registry answered {0}")]
    BadAnswer(String),
    #[error("{0} would be reached without TLS, which only a registry on loopback may do")]
    PlainHttp(String),
    #[error("{0} is not a public address")]
    NotPublic(String),
    #[error("{what} is larger than the limit of {} MiB", .limit >> 20)]
    TooLarge { what: &'static str, limit: u64 },
    #[error("the content does not match its digest {0}: it was altered or damaged")]
    Altered(String),
    #[error(
        "this artifact holds no WebAssembly, only: {0:.300}\n  Name one that `vivarium push` or another Wasm tool made."
    )]
    NotWasm(String),
    #[error("{0}")]
    Plugin(crate::Error),
    #[error(
        "a key is trusted, and a file carries no signature\n  Name a signed oci:// artifact, or leave out --trust."
    )]
    UnsignedFile,
    #[error("a key is trusted, and a remote server carries no signature\n  Leave out --trust.")]
    UnsignedServer,
    #[error(
        "the artifact is not signed\n  Its publisher can sign it:  cosign sign --key cosign.key {0}"
    )]
    Unsigned(String),
    #[error(
        "the artifact is signed, but not by a trusted key\n  Check that --trust names its publisher's cosign.pub."
    )]
    Untrusted,
    #[error(
        "a trusted key made the signature, but for another artifact or purpose\n  This one may have been altered since it was signed."
    )]
    Misplaced,
    #[error(
        "{0}\n  Give the public key in PEM, such as the cosign.pub that `cosign generate-key-pair` writes."
    )]
    BadKey(&'static str),
}

impl Fault {
    pub(super) fn of(self, subject: impl Display) -> LoadError {
        LoadError::Registry {
            subject: subject.to_string(),
            fault: self,
        }
    }
}
