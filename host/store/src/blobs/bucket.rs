//! Blobs as objects in an S3-compatible service.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::path::Path;
use object_store::{MultipartUpload, ObjectStore, ObjectStoreExt, RetryConfig};
use tokio::runtime::Handle;
use tokio_util::task::TaskTracker;

use crate::{Error, Millis, Result};

/// S3's least size for a part but the last.
pub(super) const PART: usize = 5 << 20;
/// Long, since the service dates an object by its own clock, and from when its upload began.
pub(super) const ORPHAN_GRACE: Millis = 12 * 60 * 60 * 1000;
const RETRY_FOR: Duration = Duration::from_secs(20);
/// How long closing waits for deletions.
const FAREWELL: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct Bucket(Arc<Inner>);

struct Inner {
    client: AmazonS3,
    /// The URL of the bucket's server.
    endpoint: String,
    prefix: Path,
    /// Threads that have no runtime of their own do their work on this one.
    runtime: Handle,
    tidying: TaskTracker,
}

impl Bucket {
    /// The usual `AWS_` variables apply, unless `options` say otherwise.
    pub fn open(name: &str, prefix: &str, options: &[(Key, String)]) -> Result<Self> {
        // The HTTP client takes its cryptography from this.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let builder = AmazonS3Builder::from_env().with_bucket_name(name);
        let mut builder = options.iter().fold(builder, |builder, (key, value)| {
            builder.with_config(*key, value)
        });
        if let Some((_, endpoint)) = options.iter().rfind(|(key, _)| *key == Key::Endpoint) {
            builder = builder.with_config(Key::S3Endpoint, endpoint);
        }
        let has = |key| builder.get_config_value(&key).is_some();
        // With none of these, the client would try a cloud's metadata address on any machine.
        let has_credentials = has(Key::AccessKeyId)
            || has(Key::WebIdentityTokenFile) && has(Key::RoleArn)
            || has(Key::ContainerCredentialsRelativeUri)
            || has(Key::ContainerCredentialsFullUri) && has(Key::ContainerAuthorizationTokenFile)
            || has(Key::MetadataEndpoint);
        if !has_credentials {
            return Err(Error::Invalid(format!(
                "there are no credentials for s3://{name}\n  Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, \
                 or for an EC2 instance's role, AWS_METADATA_ENDPOINT."
            )));
        }
        let endpoint = [Key::S3Endpoint, Key::Endpoint]
            .iter()
            .find_map(|key| builder.get_config_value(key))
            .unwrap_or_else(|| "https://s3.amazonaws.com".into());
        let retry = RetryConfig {
            max_retries: 5,
            retry_timeout: RETRY_FOR,
            ..RetryConfig::default()
        };
        let builder = builder
            .with_allow_http(endpoint.starts_with("http://"))
            .with_retry(retry);
        let (client, runtime) = (builder.build()?, Handle::current());
        Ok(Self(Arc::new(Inner {
            client,
            endpoint,
            prefix: prefix.into(),
            runtime,
            tidying: TaskTracker::new(),
        })))
    }

    pub fn endpoint(&self) -> &str {
        &self.0.endpoint
    }

    fn path(&self, id: &str) -> Path {
        self.0.prefix.parts().chain([id.into()]).collect()
    }

    pub async fn has(&self, id: &str) -> Result<bool> {
        match self.0.client.head(&self.path(id)).await {
            Err(object_store::Error::NotFound { .. }) => Ok(false),
            found => Ok(found.map(|_| true)?),
        }
    }

    pub async fn read(&self, id: &str, range: Range<u64>) -> Result<Bytes> {
        let bytes = self
            .0
            .client
            .get_range(&self.path(id), range.clone())
            .await?;
        if bytes.len() as u64 != range.end - range.start {
            let message = format!("{} is shorter than it was stored", self.path(id));
            return Err(Error::Blobs(message));
        }
        Ok(bytes)
    }

    pub async fn remove_now(&self, ids: &[String]) -> Result<()> {
        let paths = Vec::from_iter(ids.iter().map(|id| Ok(self.path(id))));
        Ok(self
            .0
            .client
            .delete_stream(stream::iter(paths).boxed())
            .try_for_each(async |_| Ok(()))
            .await?)
    }

    /// An object that cannot be removed now is an orphan for a later sweep.
    pub fn remove(&self, ids: &[String]) {
        if !ids.is_empty() {
            let (bucket, ids) = (self.clone(), ids.to_vec());
            self.tidy(async move { bucket.remove_now(&ids).await });
        }
    }

    fn tidy(&self, work: impl Future<Output = Result<()>> + Send + 'static) {
        let work = async {
            work.await
                .unwrap_or_else(|error| tracing::warn!("Cannot tidy up: {error}"))
        };
        self.0.tidying.spawn_on(work, &self.0.runtime);
    }

    /// The objects that are older than the grace period. It blocks.
    pub fn stale(&self, now: Millis) -> impl Iterator<Item = Result<String>> {
        let mut objects = self.0.client.list(Some(&self.0.prefix)).fuse();
        std::iter::from_fn(move || self.0.runtime.block_on(objects.next())).filter_map(
            move |object| match object {
                Ok(object) if now - object.last_modified.timestamp_millis() > ORPHAN_GRACE => {
                    object.location.filename().map(|id| Ok(id.to_owned()))
                }
                Ok(_) => None,
                Err(error) => Some(Err(error.into())),
            },
        )
    }

    pub async fn close(&self) {
        self.0.tidying.close();
        let _ = tokio::time::timeout(FAREWELL, self.0.tidying.wait()).await;
    }
}

/// An object on its way up: in one request if it is smaller than a part. Dropping it abandons the
/// parts.
pub(super) struct Parts {
    bucket: Bucket,
    path: Path,
    upload: Option<Box<dyn MultipartUpload>>,
}

impl Parts {
    pub fn new(bucket: &Bucket, id: &str) -> Self {
        Self {
            path: bucket.path(id),
            bucket: bucket.clone(),
            upload: None,
        }
    }

    pub async fn add(&mut self, part: Vec<u8>) -> Result<()> {
        let upload = match &mut self.upload {
            Some(upload) => upload,
            none => none.insert(self.bucket.0.client.put_multipart(&self.path).await?),
        };
        Ok(upload.put_part(part.into()).await?)
    }

    /// Returns once the service has the whole object.
    pub async fn finish(mut self, rest: Vec<u8>) -> Result<()> {
        let Some(upload) = &mut self.upload else {
            self.bucket.0.client.put(&self.path, rest.into()).await?;
            return Ok(());
        };
        if !rest.is_empty() {
            upload.put_part(rest.into()).await?;
        }
        upload.complete().await?;
        self.upload = None;
        Ok(())
    }
}

impl Drop for Parts {
    fn drop(&mut self) {
        if let Some(mut upload) = self.upload.take() {
            self.bucket.tidy(async move { Ok(upload.abort().await?) });
        }
    }
}

impl From<object_store::Error> for Error {
    fn from(error: object_store::Error) -> Self {
        Self::Blobs(error.to_string())
    }
}
