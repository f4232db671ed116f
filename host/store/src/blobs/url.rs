use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use object_store::aws::AmazonS3ConfigKey;
use percent_encoding::percent_decode_str;
use url::Url;

use crate::{Error, Result};

/// `s3://BUCKET/PREFIX?OPTIONS` or `file:///PATH`. It is shown without its options, which may hold
/// keys.
#[derive(Clone)]
pub struct BlobsUrl(pub(super) BlobLocation);

#[derive(Clone)]
pub(super) enum BlobLocation {
    Folder(PathBuf),
    Bucket {
        name: String,
        prefix: String,
        options: Vec<(AmazonS3ConfigKey, String)>,
    },
}

impl FromStr for BlobsUrl {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let url = Url::parse(text.trim()).map_err(invalid)?;
        if url.scheme() == "file" {
            return url
                .to_file_path()
                .map(|dir| Self(BlobLocation::Folder(dir)))
                .map_err(|()| invalid("its path is relative"));
        }
        let name = url
            .host_str()
            .filter(|_| url.scheme() == "s3")
            .ok_or_else(|| invalid("it names no bucket"))?;
        if url.authority() != name {
            return Err(invalid(
                "keys go in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and a server in ?endpoint=",
            ));
        }
        // Not read as a form, where the + in a key would be a space.
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let mut options = Vec::new();
        for pair in url
            .query()
            .unwrap_or_default()
            .split('&')
            .filter(|pair| !pair.is_empty())
        {
            let (key, value) = pair
                .split_once('=')
                .ok_or_else(|| invalid("an option has no value"))?;
            options.push((
                key.parse()
                    .map_err(|_| invalid(format!("there is no option {key:?}")))?,
                decode(value),
            ));
        }
        Ok(Self(BlobLocation::Bucket {
            name: name.into(),
            prefix: decode(url.path().trim_matches('/')),
            options,
        }))
    }
}

fn invalid(why: impl fmt::Display) -> Error {
    Error::Invalid(format!(
        "the blob store's URL is not valid: {why}\n  It looks like s3://BUCKET/PREFIX?endpoint=URL or file:///PATH"
    ))
}

impl fmt::Display for BlobsUrl {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            BlobLocation::Folder(dir) => write!(out, "file://{}", dir.display()),
            BlobLocation::Bucket { name, prefix, .. } => write!(out, "s3://{name}/{prefix}"),
        }
    }
}
