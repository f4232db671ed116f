//! Who we are to a registry.

use std::{env, fs, io::ErrorKind, path::PathBuf, time::Duration};

use docker_credential::{
    CredentialRetrievalError as Failure, DockerCredential, get_credential_from_reader,
};

use super::Reference;

/// A helper may ask the user to unlock a keychain.
const HELPER_DEADLINE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub enum Credentials {
    Anonymous,
    /// Whatever `docker login` kept, in `config.json` or with a helper.
    Docker,
    Basic {
        username: String,
        password: String,
    },
}

pub(super) enum Login {
    Password(String, String),
    /// An OAuth refresh token, which Docker calls an identity token.
    Refresh(String),
    /// There is no login. This holds what to tell the user, if the registry turns out to want one.
    Nobody(String),
}

impl Credentials {
    pub(super) async fn login(&self, reference: &Reference) -> Login {
        match self {
            Self::Anonymous => Login::Nobody("without credentials".into()),
            Self::Basic { username, password } => {
                Login::Password(username.clone(), password.clone())
            }
            Self::Docker => {
                let registry = reference.registry().to_owned();
                let asking = tokio::task::spawn_blocking(move || from_docker(&registry));
                let found = tokio::time::timeout(HELPER_DEADLINE, asking)
                    .await
                    .ok()
                    .and_then(Result::ok);
                found
                    .unwrap_or_else(|| Err("Docker's credential helper did not answer".into()))
                    .unwrap_or_else(|why| {
                        let registry = reference.registry();
                        Login::Nobody(format!(
                            "without credentials: {why}\n  To log in:  docker login {registry}"
                        ))
                    })
            }
        }
    }
}

fn from_docker(registry: &str) -> Result<Login, String> {
    const NONE: &str = "Docker has none for it";
    let named = env::var_os("DOCKER_CONFIG")
        .filter(|folder| !folder.is_empty())
        .map(PathBuf::from);
    let path = named
        .or_else(|| Some(env::home_dir()?.join(".docker")))
        .ok_or(NONE)?
        .join("config.json");
    let config = fs::read(&path).map_err(|error| match error.kind() {
        ErrorKind::NotFound => NONE.into(),
        _ => format!("cannot read {}: {error}", path.display()),
    })?;
    let config = vivarium_protocol::text::decode(&config)
        .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    // Docker keeps its Hub's credentials under the address of its first index.
    let server = if registry == "docker.io" {
        "https://index.docker.io/v1/"
    } else {
        registry
    };
    match get_credential_from_reader(config.as_bytes(), server) {
        Ok(DockerCredential::UsernamePassword(username, password)) => {
            Ok(Login::Password(username, password))
        }
        Ok(DockerCredential::IdentityToken(token)) => Ok(Login::Refresh(token)),
        Err(Failure::NoCredentialConfigured) => Err(NONE.into()),
        // A helper's output stays out of the message, in case it holds a secret.
        Err(Failure::HelperFailure { helper, .. }) => Err(format!("{helper} gave none")),
        Err(Failure::HelperCommunicationError) => {
            Err(format!("cannot run the helper named in {}", path.display()))
        }
        Err(Failure::ConfigReadError) => Err(format!(
            "{} is not a valid Docker configuration",
            path.display()
        )),
        Err(other) => Err(format!("{}: {other}", path.display())),
    }
}
