use vivarium_store::HOST_BUCKETS;

use crate::{Failure, bindings::store, guest::Guest};

impl store::Host for Guest {
    async fn get(&mut self, bucket: String, key: String) -> Result<Option<Vec<u8>>, Failure> {
        Ok(self.call().transaction.get(own(&bucket)?, &key).await?)
    }

    fn set(&mut self, bucket: String, key: String, value: Vec<u8>) -> Result<(), Failure> {
        Ok(self.call().transaction.set(own(&bucket)?, &key, value)?)
    }

    fn delete(&mut self, bucket: String, key: String) -> Result<(), Failure> {
        Ok(self.call().transaction.delete(own(&bucket)?, &key)?)
    }

    async fn scan(
        &mut self,
        bucket: String,
        prefix: String,
        after: Option<String>,
        limit: u32,
    ) -> Result<Vec<store::Entry>, Failure> {
        let page = self
            .call()
            .transaction
            .scan(own(&bucket)?, &prefix, after.as_deref(), limit as usize)
            .await?;
        Ok(page
            .into_iter()
            .map(|(key, value)| store::Entry { key, value })
            .collect())
    }
}

fn own(bucket: &str) -> Result<&str, Failure> {
    if bucket.starts_with(HOST_BUCKETS) {
        let message = format!("Buckets that start with `{HOST_BUCKETS}` are the host's");
        return Err(Failure::invalid(message));
    }
    Ok(bucket)
}
